//! The `tvmscript` command.

mod apply;
mod check;
mod completions;
mod diff;
mod expected;
mod files;
mod inputs;
mod migrate;
pub mod numpy;
mod print;
mod progress;
mod reference;
mod report;
mod run;
mod statistics;
mod target;
mod terminal;
mod test;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::terminal::{output, printable};
use crate::workspace::STACK_BYTES;

/// A checker, language server and refactoring tool for TVMScript.
///
/// A TARGET is FILE (its only top-level definition), FILE::test_basic::Before (by nesting) or FILE:LINE, or a `.json`
/// file of saved IR; `-` is standard input. The exit status is 0 for success, 1 for a verdict of no, and 2 if the job could not be done.
#[derive(Parser)]
#[command(name = "tvmscript", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the language server on standard input and output.
    Server {
        /// Accepted for clients that always pass it.
        #[arg(long)]
        stdio: bool,
    },
    /// Report the mistakes in files and folders.
    Check(check::Options),
    /// Print a definition with everything inferred, as TVM does.
    Print(print::Options),
    /// Transform a definition in place, as the editor's code actions do.
    Apply(apply::Options),
    /// Compare two definitions structurally, and show where they first differ.
    Diff(diff::Options),
    /// Answer the structural assertions of TVM-style test files, without running them.
    Test(test::Options),
    /// Rewrite files for a newer TVM.
    Migrate(migrate::Options),
    /// Interpret a function, on NumPy arrays or on seeded random inputs.
    Run(run::Options),
    /// Explain a diagnostic code.
    Explain { code: String },
    /// List what is available.
    List { topic: reference::Topic },
    /// Print a completion script for a shell.
    Completions { shell: clap_complete::Shell },
}

/// Why a command does not succeed.
pub enum Failure {
    /// A verdict of no, with anything that is still to be said.
    No(String),
    /// The job could not be done.
    Unable(String),
}

type Outcome = Result<(), Failure>;

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    // This fails only if the pool exists already.
    let _ = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build_global();
    let finished =
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(|| run(command)).map(|thread| thread.join());
    let (status, message) = match finished {
        Ok(Ok(Ok(()))) => return ExitCode::SUCCESS,
        Ok(Ok(Err(Failure::No(message)))) => (1, message),
        Ok(Ok(Err(Failure::Unable(message)))) => (2, message),
        Ok(Err(_)) => (2, "this is a bug in tvmscript".into()),
        Err(error) => (2, format!("cannot start a thread: {error}")),
    };
    if !message.is_empty() {
        eprintln!("error: {}", printable(&message));
    }
    ExitCode::from(status)
}

fn run(command: Command) -> Outcome {
    match command {
        Command::Server { .. } => match crate::lsp::serve() {
            Ok(true) => Ok(()),
            Ok(false) => Err(Failure::No("the client left without a shutdown request".into())),
            Err(error) => Err(Failure::Unable(format!("cannot start the server: {error}"))),
        },
        Command::Apply(options) => apply::run(&options),
        Command::Check(options) => check::run(&options),
        Command::Print(options) => print::run(&options),
        Command::Diff(options) => diff::run(&options),
        Command::Test(options) => test::run(&options),
        Command::Migrate(options) => migrate::run(&options),
        Command::Run(options) => run::run(&options),
        Command::Explain { code } => reference::explain(&code),
        Command::List { topic } => reference::list(topic),
        Command::Completions { shell } => completions::run(shell),
    }
}

/// Fails with the reason for every file that could not be read.
fn all_readable<T>(results: &[Result<T, Failure>]) -> Outcome {
    let unreadable: Vec<&str> = results
        .iter()
        .filter_map(|result| if let Err(Failure::Unable(why)) = result { Some(why.as_str()) } else { None })
        .collect();
    if unreadable.is_empty() { Ok(()) } else { Err(Failure::Unable(unreadable.join("\nerror: "))) }
}
