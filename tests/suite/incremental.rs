//! After any edit, the reused analysis is the one that a fresh start gives.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use tvmscript_analyzer::internals::print::{self, Style};
use tvmscript_analyzer::internals::text::{TextRange, range};
use tvmscript_analyzer::internals::workspace::{Analysis, Document, Language};

use crate::support::{RELAY, analyse, analyse_as, example, for_all, samples};

const TYPED: &[&str] = &[
    "",
    "",
    "",
    "(",
    ")",
    "[",
    "\"",
    "\"\"\"",
    "\n",
    "\r\n",
    "\r",
    "    ",
    "\t",
    "#",
    ":",
    ",",
    ".",
    "\\",
    "x",
    "1",
    "6",
    "é",
    "@",
    "def ",
    " = ",
    "\n        y = x\n",
    "\nM = 3\n",
    "float16",
    "T.",
    "R.",
];

/// Everything that an analysis tells its users.
fn summary(analysis: &Analysis) -> String {
    let mut summary = format!("{:?} {:#?}\n", analysis.dialect, analysis.diagnostics());
    analysis
        .document
        .tree()
        .top()
        .for_each_nested(&mut |placed| summary += &format!("{:?} {:?}\n", placed.line_range(), placed.end()));
    for lowered in &analysis.definitions {
        // A constant's number in the table is only a label, given by identity.
        let script = print::script(&lowered.module(), &Style::canonical(analysis.dialect));
        summary.extend(script.split("\"][").map(|part| part.trim_start_matches(|digit: char| digit.is_ascii_digit())));
    }
    summary
}

#[derive(Clone, Debug)]
enum Edit {
    /// Replaces a few bytes.
    Type(Index, usize, &'static str),
    /// Copies one line before another.
    CopyLine(Index, Index),
    DeleteLine(Index),
    Undo,
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let typing =
        (any::<Index>(), 0..3usize, select(TYPED)).prop_map(|(at, removed, text)| Edit::Type(at, removed, text));
    let lines = prop_oneof![
        any::<(Index, Index)>().prop_map(|(from, to)| Edit::CopyLine(from, to)),
        any::<Index>().prop_map(Edit::DeleteLine)
    ];
    prop::collection::vec(prop_oneof![3 => typing, 2 => lines, 2 => Just(Edit::Undo)], 1..10)
}

#[test]
fn every_truncation_agrees_with_a_fresh_analysis() {
    let accented = example("matmul.py").replace("vk", "κ").replace('\n', "\r\n");
    for (language, text) in
        [(Language::Python, example("graph.py")), (Language::Python, accented), (Language::Relay, RELAY.into())]
    {
        // The same texts arise by typing it and by deleting it from its end.
        let ends: Vec<usize> = (0..=text.len()).filter(|end| text.is_char_boundary(*end)).collect();
        let fresh: Vec<String> = ends.iter().map(|end| summary(&analyse_as(language, &text[..*end]))).collect();
        let (mut analysis, mut length) = (analyse_as(language, ""), 0);
        for (end, fresh) in ends.iter().zip(&fresh).chain(ends.iter().zip(&fresh).rev()) {
            let (mut document, kept) = (analysis.document.clone(), length.min(*end));
            document.replace(range(kept, length), &text[kept..*end]).unwrap();
            (analysis, length) = (analysis.followed_by(document), *end);
            assert_eq!(summary(&analysis), *fresh, "{}", &text[..length]);
        }
    }
}

#[test]
fn reuse_agrees_with_a_fresh_analysis() {
    check_edits(150, Language::Python, &samples());
    check_edits(60, Language::Relay, &[RELAY.into()]);
}

fn check_edits(cases: u32, language: Language, samples: &[String]) {
    for_all(cases, (any::<Index>(), edits()), |(sample, edits)| {
        let mut text = sample.get(samples).clone();
        let mut analysis = analyse_as(language, &text);
        let mut history: Vec<(TextRange, String)> = Vec::new();
        for edit in edits {
            let document: &Document = &analysis.document;
            let boundary = |at: usize| text.floor_char_boundary(at);
            let line = |at: &Index| document.line_at(range(0, boundary(at.index(text.len() + 1))).end());
            let (replaced, inserted) = match &edit {
                Edit::Type(at, removed, typed) => (
                    range(boundary(at.index(text.len() + 1)), boundary(at.index(text.len() + 1) + removed)),
                    typed.to_string(),
                ),
                Edit::CopyLine(from, to) => (TextRange::empty(line(to).start()), text[line(from)].into()),
                Edit::DeleteLine(at) => (line(at), String::new()),
                Edit::Undo => history.pop().unwrap_or_default(),
            };
            if !matches!(edit, Edit::Undo) {
                history.push((TextRange::at(replaced.start(), range(0, inserted.len()).end()), text[replaced].into()));
            }
            let mut document = document.clone();
            document.replace(replaced, &inserted).unwrap();
            text.replace_range(std::ops::Range::<usize>::from(replaced), &inserted);
            analysis = analysis.followed_by(document);
            let (reused, fresh) = (summary(&analysis), summary(&analyse_as(language, &text)));
            prop_assert!(
                reused == fresh,
                "{}\nin\n{text}",
                similar::TextDiff::from_lines(&fresh, &reused).unified_diff()
            );
        }
        Ok(())
    });
}

#[test]
fn an_edit_lowers_only_its_own_function() {
    let kernel =
        |name: &str| format!("    @T.prim_func(s_tir=True)\n    def {name}(A: T.Buffer((4,))):\n        A[0] = 1.0\n");
    let text = format!("@I.ir_module\nclass Module:\n{}{}", kernel("first"), kernel("second"));
    let before = analyse(&text);
    let (mut document, at) = (before.document.clone(), text.find("1.0").unwrap());
    document.replace(range(at, at), "\\\n  2 * ").unwrap();
    let after = before.followed_by(document);
    let is_shared = |index: usize| {
        std::sync::Arc::ptr_eq(&before.definitions[0].members[index].unit, &after.definitions[0].members[index].unit)
    };
    assert_eq!([is_shared(0), is_shared(1)], [false, true]);
}
