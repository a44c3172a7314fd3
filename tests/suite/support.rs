//! What several tests share.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestCaseError, TestRng, TestRunner};
use tvmscript_analyzer::Tensor;
use tvmscript_analyzer::internals::interp;
use tvmscript_analyzer::internals::text::{TextSize, size};
use tvmscript_analyzer::internals::workspace::{Analysis, Document, Language, Purpose, Settings};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tvmscript");

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn example(name: &str) -> String {
    std::fs::read_to_string(root().join("examples").join(name)).unwrap()
}

pub const RELAY: &str = include_str!("../samples/network.relay");

/// The files under a folder of the project that have this extension, in order.
pub fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = ignore::WalkBuilder::new(root().join(folder)).sort_by_file_name(Ord::cmp).build().flatten();
    entries
        .map(ignore::DirEntry::into_path)
        .filter(|path| path.extension().is_some_and(|own| own == extension))
        .collect()
}

/// Its command and its input.
pub fn fixture(path: &Path) -> (String, String) {
    let case = std::fs::read_to_string(path).unwrap();
    let (command, rest) = case.split_once('\n').unwrap();
    (command.into(), rest.split("=== ").next().unwrap().into())
}

/// The examples, and the input of every fixture.
pub fn samples() -> Vec<String> {
    let examples = files("examples", "py").into_iter().map(|path| std::fs::read_to_string(path).unwrap());
    examples.chain(files("tests/fixtures", "case").iter().map(|case| fixture(case).1)).collect()
}

/// Few tests use all that they bind, so that is not reported.
pub fn analyse(text: &str) -> Analysis {
    analyse_as(Language::Python, text)
}

pub fn analyse_as(language: Language, text: &str) -> Analysis {
    let settings = Settings {
        rules: [(tvmscript_analyzer::internals::diagnostic::Rule::Unused, None)].into(),
        ..Settings::default()
    };
    Analysis::new(Document::of(language, text).unwrap(), settings, Purpose::Editing, None)
}

/// A text without its `$`, and where that stood.
pub fn marked(text: &str) -> (String, TextSize) {
    (text.replacen('$', "", 1), size(text.find('$').unwrap()))
}

/// Checks a property on the same cases in every run. `PROPTEST_CASES` asks for another number of them.
pub fn for_all<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value) -> Result<(), TestCaseError>) {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |asked| asked.parse().unwrap());
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    if let Err(failure) = runner.run(&strategy, property) {
        panic!("{failure}");
    }
}

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs the program with arguments that are split at spaces.
pub fn run(folder: &Path, arguments: &str, input: &str) -> Outcome {
    run_with(folder, &arguments.split(' ').collect::<Vec<_>>(), input)
}

pub fn run_with(folder: &Path, arguments: &[&str], input: &str) -> Outcome {
    let mut command = Command::new(BINARY);
    command.args(arguments).current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut process = command.spawn().unwrap();
    drop(process.stdin.take().unwrap().write_all(input.as_bytes()));
    let output = process.wait_with_output().unwrap();
    Outcome {
        status: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

pub fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

/// How two lists of results differ by more than the default tolerance.
pub fn difference(left: &[Tensor], right: &[Tensor]) -> Option<interp::Difference> {
    interp::difference(left, right, interp::Tolerance::default())
}
