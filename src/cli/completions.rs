//! `tvmscript completions`

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Outcome, output};

pub fn run(shell: Shell) -> Outcome {
    // The generator panics if it cannot write, as when its reader has left.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tvmscript", &mut script);
    output(&String::from_utf8_lossy(&script))
}
