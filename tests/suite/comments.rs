//! Whatever an edit deletes, merges or moves, the comments stay.

use tvmscript_analyzer::internals::frontend::script;
use tvmscript_analyzer::internals::passes::without_dead_code;
use tvmscript_analyzer::internals::rewrite::{self, Step};
use tvmscript_analyzer::internals::text::{apply_edits, size};
use tvmscript_analyzer::internals::workspace::{Analysis, Language};

use crate::offers::taken;
use crate::support::{RELAY, analyse, analyse_as, example, files, fixture};

/// The text with a numbered comment after each line, and others above some: directly, or set apart.
fn commented(text: &str, mark: &str) -> String {
    let comment = |(number, line): (usize, &str)| {
        let indent = &line[..line.len() - line.trim_start().len()];
        match number % 3 {
            _ if line.trim().is_empty() || line.ends_with('\\') || line.trim_start().starts_with('#') => {
                format!("{line}\n")
            }
            0 => format!("{indent}{mark} <a{number}>\n{line}  {mark} <b{number}>\n"),
            1 => format!("{indent}{mark} <a{number}>\n\n{line}  {mark} <b{number}>\n"),
            _ => format!("{line}  {mark} <b{number}>\n"),
        }
    };
    text.lines().enumerate().map(comment).collect()
}

fn has_errors(analysis: &Analysis) -> bool {
    analysis.diagnostics().iter().any(|found| found.is_error())
}

/// The new text is valid if the old one was, and has the comments of all but the functions that were dead code.
#[track_caller]
fn check(old: &Analysis, new: &str, what: &str) {
    let (text, after) = (old.document.text(), analyse_as(old.document.language, new));
    assert!(has_errors(old) || !has_errors(&after), "{what} breaks\n{new}");
    let is_dead_code = |at: usize| {
        let mut members = old.definitions.iter().flat_map(|own| own.members.iter().map(move |member| (own, member)));
        let Some((lowered, member)) = members.find(|(_, member)| size(at) < member.range.end()) else { return false };
        member.unit.definition().is_some_and(|function| {
            without_dead_code(&lowered.module(), Vec::new()).get(function.name()).is_none()
                && !new.contains(&format!("def {}(", function.name()))
        })
    };
    for (at, _) in text.match_indices(" <a").chain(text.match_indices(" <b")) {
        let comment = text[at..].split_inclusive('>').next().unwrap();
        assert!(new.contains(comment) || is_dead_code(at), "{what} loses{comment} of\n{text}in\n{new}");
    }
}

/// In these an action is offered and then refused, mostly because the edit would have to change their Python,
/// would turn a view into a copy, or would make GPU threads race.
const REFUSING: &[&str] = &[
    "a_classic_view_needs_no_declaration",
    "a_recursion_that_doubles_meets_its_budget",
    "bind_refuses_a_read_across_thread_blocks",
    "cache_write_refuses_a_fused_reduction_that_skips_its_init",
    "canonicalize_refuses_to_copy_a_view_that_a_kernel_writes",
    "dead_code_refuses_to_delete_unknown_code",
    "dead_code_takes_a_broadcast_for_a_view",
    "decompose_refuses_to_share_overwritten_statistics",
    "fuse_tir_refuses_to_copy_an_overwritten_view",
    "host_helpers",
    "lambda_lift_with_a_type_var_of_the_outer_function",
    "relax_expressions",
    "reorder_refuses_a_dependent_range",
    "reorder_refuses_unknown_code",
    "set_scope_refuses_to_hide_a_buffer_from_other_threads",
    "split_rewrites_a_branch_not_taken",
    "tir_macros",
    "tir_well_formed",
    "tirx_helpers",
    "to_dataflow_keeps_an_overwritten_copy_outside",
    "to_non_dataflow_refuses_to_copy_an_overwritten_view",
];

fn check_actions(language: Language, text: &str, may_refuse: bool) -> usize {
    let analysis = analyse_as(language, &commented(text, if language == Language::Relay { "//" } else { "#" }));
    let taken = taken(&analysis);
    for (title, new) in &taken {
        match new {
            Ok(new) => check(&analysis, new, title),
            Err(why) => assert!(may_refuse && !why.contains("comment"), "{title}: {why} in\n{text}"),
        }
    }
    taken.len()
}

/// `EVERY_FIXTURE=1` takes all small fixtures instead of a share of them.
#[test]
fn every_offered_action_resolves_and_keeps_the_file_valid_and_its_comments() {
    let share = if std::env::var_os("EVERY_FIXTURE").is_some() { 1 } else { 6 };
    let mut count = check_actions(Language::Relay, RELAY, false);
    for text in
        [example("matmul.py"), example("graph.py"), example("matmul.py").replace("M = 100", "from sizes import M")]
    {
        count += check_actions(Language::Python, &text, false);
    }
    for case in files("tests/fixtures", "case").iter().step_by(share) {
        let text = fixture(case).1;
        // A comment in the table of constants would break it.
        if text.len() < 3000 && !text.contains("metadata[") {
            count +=
                check_actions(Language::Python, &text, REFUSING.iter().any(|name| case.file_stem().unwrap() == *name));
        }
    }
    assert!(count > 150, "{count} actions");
}

fn after(analysis: &Analysis, passes: &[&str]) -> Result<String, String> {
    let steps: Vec<Step> = passes.iter().map(|call| Step::Pass(script::read_call(call).unwrap())).collect();
    let edits = rewrite::run_steps(analysis, 0, &steps).map_err(|declined| declined.message)?;
    Ok(apply_edits(&analysis.document.text(), &edits))
}

#[test]
fn the_passes_of_every_fixture_keep_its_comments() {
    let mut count = 0;
    for case in files("tests/fixtures/passes", "case") {
        let (command, text) = fixture(&case);
        let passes: Vec<&str> = command.split(" --pass ").skip(1).filter_map(|call| call.split(' ').next()).collect();
        if !passes.is_empty() && after(&analyse(&text), &passes).is_ok() {
            let analysis = analyse(&commented(&text, "#"));
            check(&analysis, &after(&analysis, &passes).unwrap_or_else(|why| panic!("{command}: {why}")), &command);
            count += 1;
        }
    }
    assert!(count > 30, "{count} fixtures");
}

#[test]
fn fusion_keeps_comments_at_once_and_step_by_step() {
    let layer = |from: &str, to: &str| {
        format!(
            "            {to}1 = R.matmul({from}, x)\n            {to}2 = R.add({to}1, x)\n            {to} = R.exp({to}2)\n"
        )
    };
    let head = "from tvm.script import ir as I, relax as R\n@I.ir_module\nclass Module:\n    @R.function\n    \
        def main(x: R.Tensor((4, 4), 'float32')):\n        with R.dataflow():\n";
    let text = format!("{head}{}{}            R.output(z)\n        return z\n", layer("x", "y"), layer("y", "z"));
    let passes = ["LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"];
    for done in 0..passes.len() {
        let analysis = analyse(&commented(&after(&analyse(&text), &passes[..done]).unwrap(), "#"));
        for end in done + 1..=passes.len() {
            check(&analysis, &after(&analysis, &passes[done..end]).unwrap(), &passes[done..end].join(", "));
        }
    }
}

#[test]
fn relay_keeps_the_comments_in_what_it_drops_but_not_the_printed_types() {
    let text = "#[version = \"0.0.5\"]\ndef @main(%x: float32) {\n  %0 = add(1f, /* two */ 2f) /* ty=float32 */;\n  \
        %x * %0 * add(3f, // three\n 4f)\n}\n";
    let folded = rewrite::relay::run_steps(text, &[Step::Pass(script::read_call("FoldConstant").unwrap())]).unwrap();
    assert!(folded.ends_with("{\n  /* two */\n  %x * 3f * // three\n  7f\n}\n"), "{folded}");
}
