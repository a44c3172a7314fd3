//! Asks for the editor's features at one place of a Python file, and takes some of the edits on offer there.

#![no_main]

use tvmscript_analyzer::internals::ide;
use tvmscript_analyzer::internals::text::{TextRange, apply_edits, size};
use tvmscript_analyzer::internals::workspace::Language;

fn ask(text: &str) {
    let analysis = tvmscript_fuzz::analyse(Language::Python, text);
    // The same input always gives the same choices.
    let mut random = fastrand::Rng::with_seed(text.bytes().map(u64::from).sum());
    let offset = size(text.floor_char_boundary(random.usize(..=text.len())));
    let line = analysis.document.line_at(offset);
    ide::hover::hover(&analysis, offset);
    ide::completion::completions(&analysis, offset);
    ide::signature::signature_help(&analysis, offset);
    ide::hints::hints(&analysis, line);
    ide::roles::roles(&analysis, line);
    ide::ranges::selections(&analysis, offset);
    let mut actions = ide::actions::actions_in(&analysis, TextRange::empty(offset));
    random.shuffle(&mut actions);
    let edits = actions.iter().take(3).filter_map(|action| action.edits(&analysis).ok());
    for edits in edits.chain(ide::fixes::fixes(&analysis, line).into_iter().map(|fix| fix.edits)) {
        apply_edits(text, &edits);
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| tvmscript_fuzz::with_stack(|| ask(text)));
tvmscript_fuzz::mutator!(code);
