//! What several tests share.

use std::path::{Path, PathBuf};

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestCaseError, TestRng, TestRunner};
use tvmscript_analyzer::text::{TextSize, size};
use tvmscript_analyzer::workspace::{Analysis, Document, Purpose, Settings};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tvmscript");

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn example(name: &str) -> String {
    std::fs::read_to_string(root().join("examples").join(name)).unwrap()
}

/// The files under a folder of the project that have this extension, in order.
pub fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = ignore::WalkBuilder::new(root().join(folder)).sort_by_file_name(Ord::cmp).build().flatten();
    entries
        .map(ignore::DirEntry::into_path)
        .filter(|path| path.extension().is_some_and(|own| own == extension))
        .collect()
}

/// The examples, and the input of every fixture.
pub fn samples() -> Vec<String> {
    let read = |path: PathBuf| std::fs::read_to_string(path).unwrap();
    let input = |case: String| case.split_once('\n').unwrap().1.split("=== ").next().unwrap().to_string();
    files("examples", "py")
        .into_iter()
        .map(read)
        .chain(files("tests/fixtures", "case").into_iter().map(read).map(input))
        .collect()
}

/// Few tests use all that they bind, so that is not reported.
pub fn analyse(text: &str) -> Analysis {
    let settings =
        Settings { rules: [(tvmscript_analyzer::diagnostic::Rule::Unused, None)].into(), ..Settings::default() };
    Analysis::new(Document::new(text).unwrap(), settings, Purpose::Editing, None)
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
