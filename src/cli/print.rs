//! `tvmscript print`

use super::target::Subject;
use super::{Failure, Outcome, output};
use crate::print::{self, Style};

#[derive(clap::Args)]
pub struct Options {
    target: String,
    #[command(flatten)]
    bind: super::files::Bind,
    #[arg(long, default_value = "script")]
    format: Format,
    /// Spell out `T.grid`, `T.axis.remap` and the root block.
    #[arg(long)]
    no_sugar: bool,
    /// Underline the place that an access path names, such as `'<root>.body.extent'`.
    #[arg(long, value_name = "PATH")]
    underline: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Script,
    /// Saved IR, which every command takes as a TARGET.
    Json,
}

pub fn run(options: &Options) -> Outcome {
    let program = Subject::open(&options.target, &options.bind)?.program()?;
    let style = Style { sugar: !options.no_sugar, ..program.style() };
    match (options.format, &options.underline) {
        (Format::Json, None) => output(&super::target::saved(&program)?),
        (Format::Json, Some(_)) => Err(Failure::Unable("`--underline` needs `--format script`".into())),
        (Format::Script, None) => output(&print::script(&program.complete(), &style)),
        (Format::Script, Some(path)) => match print::underlined(&program.complete(), &style, path) {
            (text, true) => output(&(text + "\n")),
            // The other side of a mismatch has such a path.
            (text, false) if path.ends_with(">]") => output(&(text + "\n")),
            _ => Err(Failure::Unable(format!("the program has no `{path}`; `tvmscript diff` shows such paths"))),
        },
    }
}
