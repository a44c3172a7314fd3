//! What the fuzz targets share.

pub mod mutate;

use std::sync::Once;

use tvmscript_analyzer::internals::workspace::{Analysis, Document, Language, Purpose, STACK_BYTES, Settings};

/// Runs on one thread with the stack that the program gives its own.
pub fn with_stack(work: impl FnOnce() + Send) {
    static POOL: Once = Once::new();
    POOL.call_once(|| rayon::ThreadPoolBuilder::new().num_threads(1).stack_size(STACK_BYTES).build_global().unwrap());
    rayon::scope(|_| work());
}

pub fn analyse(language: Language, text: &str) -> Analysis {
    Analysis::new(Document::of(language, text).unwrap(), Settings::default(), Purpose::Editing, None)
}

/// Every report must cover whole characters of the text.
pub fn check(analysis: &Analysis, text: &str) {
    for found in analysis.diagnostics() {
        assert!(text.get(std::ops::Range::<usize>::from(found.range)).is_some(), "{found:?}");
    }
}
