//! `tvmscript print`

use super::target::Target;
use super::{Outcome, output};
use crate::analysis::regions;
use crate::ir::Definition;
use crate::print::{self, Style};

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
    let analysis = &target.file.analysis;
    let mut module = analysis.definitions[target.site].module();
    for function in &mut module.functions {
        if let Definition::Prim(kernel) = function {
            *kernel = regions::complete(kernel).into();
        }
    }
    output(&print::script(&module, &Style { sugar: !options.no_sugar, ..Style::canonical(analysis.dialect) }))
}
