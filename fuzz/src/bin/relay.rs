//! Checks Relay text, and converts it to Relax.

#![no_main]

use tvmscript_analyzer::internals::dialect::Dialect;
use tvmscript_analyzer::internals::migrate::relay::to_relax;
use tvmscript_analyzer::internals::workspace::Language;

fn open(text: &str) {
    let analysis = tvmscript_fuzz::analyse(Language::Relay, text);
    tvmscript_fuzz::check(&analysis, text);
    drop(to_relax(analysis.relay.as_ref().unwrap(), Dialect::default().release()));
}

libfuzzer_sys::fuzz_target!(|text: &str| tvmscript_fuzz::with_stack(|| open(text)));
tvmscript_fuzz::mutator!(code);
