//! `tvmscript print`

use super::target::Target;
use super::{Outcome, output};

#[derive(clap::Args)]
pub struct Options {
    target: String,
    /// Spell out `T.grid`, `T.axis.remap` and the root block.
    #[arg(long)]
    no_sugar: bool,
}

pub fn run(options: &Options) -> Outcome {
    let target = Target::open(&options.target)?;
    target.require_valid()?;
    output(&target.file.analysis.inferred(target.site, !options.no_sugar))
}
