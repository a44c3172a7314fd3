//! All that opening a Python file sets off: lowering, warnings and its tests; then printing and migration.

#![no_main]

use tvmscript_analyzer::internals::dialect::Dialect;
use tvmscript_analyzer::internals::workspace::Language;
use tvmscript_analyzer::internals::{assertions, migrate};

fn open(text: &str) {
    let analysis = tvmscript_fuzz::analyse(Language::Python, text);
    tvmscript_fuzz::check(&analysis, text);
    assertions::run(&analysis, &|| true);
    (0..analysis.definitions.len()).for_each(|site| drop(analysis.inferred(site)));
    if migrate::is_outdated(&analysis) {
        drop(migrate::migrate(&analysis, Dialect::default().release()));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| tvmscript_fuzz::with_stack(|| open(text)));
tvmscript_fuzz::mutator!(code);
