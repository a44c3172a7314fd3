//! Reads a text as saved IR, as a schedule's trace and as a notebook, and uses what it has read.

#![no_main]

use std::sync::LazyLock;

use tvmscript_analyzer::internals::assertions::Program;
use tvmscript_analyzer::internals::dialect::Dialect;
use tvmscript_analyzer::internals::ir::{Module, equal, json};
use tvmscript_analyzer::internals::rewrite::{Step, run_on_module};
use tvmscript_analyzer::internals::schedule::Assume;
use tvmscript_analyzer::internals::workspace::{Language, Notebook};

static MATMUL: LazyLock<Module> = LazyLock::new(|| {
    tvmscript_fuzz::analyse(Language::Python, include_str!("../../../examples/matmul.py")).definitions[0].module()
});

fn read(text: &str) {
    if let Ok((module, release)) = json::load(text) {
        let program = Program::loaded(module, Dialect::default());
        program.text();
        program.compare(&program, equal::Options::default());
        json::load(&json::save(&program.module, &release).unwrap()).unwrap();
    }
    if text.starts_with('[') {
        drop(run_on_module(MATMUL.clone(), &[Step::Script(text, Assume::Nothing)]));
    }
    if let Ok((notebook, _)) = Notebook::read(text.into()) {
        assert_eq!(notebook.edited(&[]), text);
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| tvmscript_fuzz::with_stack(|| read(text)));
tvmscript_fuzz::mutator!(json);
