//! Completion, signature help, inlay hints and the outline. `$` marks the cursor.

use tvmscript_analyzer::internals::frontend::Namespace;
use tvmscript_analyzer::internals::ide::completion::{Item, completions};
use tvmscript_analyzer::internals::ide::hints::{Hint, hints};
use tvmscript_analyzer::internals::ide::ranges::{folds, selections};
use tvmscript_analyzer::internals::ide::references::Symbol;
use tvmscript_analyzer::internals::ide::roles::roles;
use tvmscript_analyzer::internals::ide::signature::signature_help;
use tvmscript_analyzer::internals::ide::symbols;
use tvmscript_analyzer::internals::ir::equal;
use tvmscript_analyzer::internals::text::{TextEdit, TextRange, apply_edits, size};
use tvmscript_analyzer::internals::workspace::Analysis;

use crate::support::{analyse, example, marked, samples};

fn items(text: &str) -> Vec<Item> {
    let (text, offset) = marked(text);
    completions(&analyse(&text), offset).map_or(Vec::new(), |found| found.items)
}

fn labels(text: &str) -> Vec<String> {
    items(text).into_iter().map(|item| item.label).collect()
}

fn offers(text: &str, label: &str) -> bool {
    labels(text).iter().any(|found| found == label)
}

fn kernel(namespace: &str, line: &str) -> String {
    let options = if namespace == "tirx" { "(s_tir=True)" } else { "" };
    format!(
        "from tvm.script import {namespace} as T\n@T.prim_func{options}\ndef f(A: T.Buffer((8,))):\n    \
         for gone in range(8):\n        A[gone] = 0.0\n    for i in range(8):\n        {line}"
    )
}

fn graph(line: &str) -> String {
    format!(
        "@I.ir_module\nclass M:\n    @R.function\n    def g(v: R.Tensor((2,), 'int8')):\n        return v\n    \
         @R.function\n    def main(x: R.Tensor((2,), 'int8')):\n        cls = M\n        {line}\n        z = x\n        return z\n"
    )
}

#[test]
fn members_are_those_of_the_dialect() {
    let (new, old) = (kernel("tirx", "with T.$"), kernel("tir", "with T.bl$\n"));
    assert!(offers(&new, "sblock") && !offers(&new, "block") && !offers(&new, "allocate"));
    assert!(offers(&old, "block") && !offers(&old, "sblock") && offers(&old, "allocate"));
    assert!(offers(&kernel("tirx", "v = T.axis.$"), "remap"));
    assert!(offers(&graph("y = R.add(R.nn.$"), "relu") && offers(&graph("y = R.$"), "nn"));
    assert!(offers(&graph("y = x\n    I.$"), "module_attrs") && offers(&graph("y = x\n    @R.$"), "function"));
    assert_eq!(labels(&graph("y = cls.$")), ["g", "main"]);
    assert_eq!(labels(&graph("y = M.m$(x)")), ["g", "main"]);
}

#[test]
fn backends_offer_what_may_come_next() {
    let after = |path: &str| labels(&kernel("tirx", &format!("{path}.$")));
    assert!(after("T.cuda").contains(&"cta_sync".into()) && after("T.ptx").contains(&"and_".into()));
    assert_eq!(after("T.cuda.wgmma"), ["encode_matrix_descriptor", "noop_barrier"]);
    assert_eq!(after("T.ptx.shfl_sync.b32"), ["bfly", "down", "idx", "up"]);
    assert!(after("T.ptx.ld").contains(&"shared__cta".into()) && after("T.tile.warpgroup").contains(&"copy".into()));
    assert!(labels(&kernel("tir", "T.cuda.$")).is_empty());

    let (text, offset) = marked(&kernel("tirx", "T.ptx.ld.v2.f32(A[0], $"));
    let (signature, active) = signature_help(&analyse(&text), offset).unwrap();
    assert_eq!((signature.label().as_str(), active), ("T.ptx.ld.v2.f32(d0, d1, addr, pred=None)", Some(1)));
}

#[test]
fn names_are_those_in_scope_the_nearest_first() {
    assert_eq!(labels(&kernel("tirx", "A[$")), ["i", "A"]);
    assert_eq!(labels(&kernel("tirx", "$\n")), ["i", "A", "sblock"]);
    assert_eq!(labels(&graph("y = $")), ["cls", "x"]);
    assert_eq!(items(&graph("y = x$"))[1].detail, "R.Tensor((2,), dtype=\"int8\")");
    let many: String = (0..300).map(|index| format!("v{index} = x\n        ")).collect();
    let (text, offset) = marked(&graph(&(many + "y = v1$")));
    let found = completions(&analyse(&text), offset).unwrap();
    assert!(found.is_partial && found.items.len() == 111 && found.items[0].label == "v199");
}

#[test]
fn keywords_and_the_contents_of_strings() {
    assert_eq!(labels(&graph("y = R.sum(x, keepdims=True, $")), ["cls", "x", "axis="]);
    assert!(offers(&graph("y = R.call_tir(cls.g, (x,), $)"), "out_ty="));
    assert!(offers(&graph("y = R.call_tir(cls.g, x, out_sinfo=R.Tensor()); R.call_tir($)"), "out_sinfo="));
    assert!(offers(&graph("y = R.astype(x, \"$\")"), "float16") && offers(&graph("y: R.Tensor((2,), 'f$"), "float16"));
    assert!(offers(&kernel("tirx", "B = T.alloc_buffer((8,), sc$"), "scope="));
    assert!(offers(&kernel("tirx", "B = T.alloc_buffer((8,), '$')"), "int8"));
    assert!(offers(&kernel("tirx", "B = T.alloc_buffer((8,), scope='sh$')"), "shared.dyn"));
    assert!(offers(&kernel("tirx", "for t in T.thread_binding(8, thread=\"$"), "threadIdx.x"));
    assert!(offers("@T.prim_func\ndef f(A: T.Buffer((8,), '$')):\n    A[0] = 1\n", "int8"));
}

#[test]
fn nothing_is_offered_in_python_comments_or_other_strings() {
    for line in ["A[i] = 1.0  # T.$", "with T.sblock('$'):", "A[i] = 1.$", "A[i] = np.$", "pass\nprint(T.$", "pass\nx$"]
    {
        assert_eq!(labels(&kernel("tirx", line)), [""; 0], "{line}");
    }
    assert_eq!(labels("ker$"), [""; 0]);
}

/// A snippet as an editor inserts it, with the first placeholder of each number copied to the others.
fn expanded(snippet: &str, indent: &str, last: &str) -> String {
    let mut text = snippet.replace('\t', "    ").replace('\n', &format!("\n{indent}"));
    while let Some((before, rest)) = text.split_once("${") {
        let (placeholder, after) = rest.split_once('}').unwrap();
        let (number, value) = placeholder.split_once(':').unwrap();
        text = format!("{before}{value}{after}").replace(&format!("${number}"), value);
    }
    text.replace("$0", last)
}

#[test]
fn snippets_are_valid_in_their_dialect() {
    let check = |text: String, indent: &str, last: &str| {
        let snippet = items(&text).pop().unwrap().snippet.unwrap();
        let text = text.replace('$', &expanded(&snippet, indent, last));
        let problems: Vec<_> = analyse(&text).diagnostics().into_iter().map(|found| found.message).collect();
        assert!(problems.iter().all(|problem| problem.contains("tvm-version")), "{text}\n{problems:?}");
    };
    for namespace in ["tir", "tirx"] {
        check(kernel(namespace, "$\n"), "        ", "A[vi] = 1.0");
        check(kernel(namespace, "A[i] = 1.0\n$\n"), "", "");
    }
    check(graph("$"), "        ", "R.add(x, x)");
    check(graph("y = x") + "    $\n", "    ", "");
}

#[test]
fn signature_help_follows_the_cursor() {
    let help = |text: String| {
        let (text, offset) = marked(&text);
        let (signature, active) = signature_help(&analyse(&text), offset)?;
        Some((signature.label(), active.map_or(String::new(), |index| signature.parameters[index].label.clone())))
    };
    let matmul = |active: &str| Some(("R.matmul(x1, x2, out_dtype=None)".into(), active.into()));
    assert_eq!(help(graph("y = R.matmul($")), matmul("x1"));
    assert_eq!(help(graph("y = R.matmul(R.add(x, x), (x, x$")), matmul("x2"));
    assert_eq!(help(graph("y = R.matmul(x, out_dtype='$')")), matmul("out_dtype=None"));
    assert_eq!(help(graph("y = R.matmul(x, x, None, $)")), matmul(""));
    assert_eq!(help(graph("y = cls.g($)")).unwrap().0, "cls.g(v: R.Tensor((2,), dtype=\"int8\"))");
    assert_eq!(help(kernel("tirx", "B = T.alloc_buffer((8,), $")).unwrap().1, "dtype=...");
    assert_eq!(help(kernel("tirx", "A[0] = T.atan2(1.0, $")), Some(("T.atan2(x, y)".into(), "y".into())));
    assert_eq!(help(graph("y = R.tuple(x, x, $")), Some(("R.tuple(*fields)".into(), "*fields".into())));
    assert_eq!(help(graph("y = R.matmul(x, x)$")), None);
    assert_eq!(help(graph("y = print($)")), None);
}

#[test]
fn asking_for_the_signature_of_any_member_is_safe() {
    let members = |alias, namespace: Namespace| namespace.names().map(move |name| format!("{alias}.{name}($"));
    let calls: Vec<_> = members("T", Namespace::TIR).chain(members("R", Namespace::RELAX)).collect();
    let texts =
        calls.iter().flat_map(|call| [kernel("tirx", call), graph(call), format!("{}    {call}", graph("y = x"))]);
    let known =
        texts.map(|text| marked(&text)).filter(|(text, offset)| signature_help(&analyse(text), *offset).is_some());
    assert!(known.count() > 600);
}

fn all_hints(analysis: &Analysis) -> Vec<Hint> {
    hints(analysis, TextRange::up_to(analysis.document.end()))
}

#[test]
fn hints_show_inferred_types_in_the_asked_range() {
    let text = example("graph.py");
    let analysis = analyse(&text);
    assert_eq!(all_hints(&analysis).len(), 4);
    let [hint] = &hints(&analysis, analysis.document.line_at(size(text.find("unused").unwrap())))[..] else { panic!() };
    assert!(text[..hint.offset.into()].ends_with("unused") && hint.is_insertable);
    assert_eq!(hint.label, ": R.Tensor((n, 2), dtype=\"float32\")");
    let insertable = |text: &str| all_hints(&analyse(text)).iter().map(|hint| hint.is_insertable).collect::<Vec<_>>();
    assert_eq!(insertable(&graph("a, b = R.split(x, 2); c: R.Tensor = x; d = abs.f(x)")), [false, false, true]);
    let factory = "def make(n):\n    @R.function\n    def f(x: R.Tensor((n,), 'int8')):\n        y = x\n        return y\nmake(4)\n";
    assert!(!insertable(factory).contains(&true));
    let aliased =
        "from tvm.script import relax as rx\n@rx.function\ndef f(x: rx.Tensor(ndim=1)):\n    y = x\n    return y\n";
    let [hint] = &all_hints(&analyse(aliased))[..] else { panic!() };
    assert!(hint.is_insertable && hint.label == ": rx.Tensor(ndim=1)");
}

#[test]
fn inserting_every_hint_changes_no_sample() {
    let mut count = 0;
    for text in samples() {
        let before = analyse(&text);
        let insertable = all_hints(&before).into_iter().filter(|hint| hint.is_insertable);
        let edits: Vec<_> =
            insertable.map(|hint| TextEdit { range: TextRange::empty(hint.offset), text: hint.label }).collect();
        count += edits.len();
        let text = apply_edits(&text, &edits);
        let after = analyse(&text);
        assert_eq!(after.diagnostics().len(), before.diagnostics().len(), "{text}");
        for (old, new) in before.definitions.iter().zip(&after.definitions) {
            let options = equal::Options { map_free_vars: true, ..Default::default() };
            assert!(equal::compare(&old.module(), &new.module(), options).is_ok(), "{text}");
        }
    }
    assert!(count > 100, "{count}");
}

#[test]
fn the_outline_goes_down_to_blocks() {
    fn outline(found: &[symbols::Symbol]) -> String {
        found.iter().map(|symbol| format!("{}({})", symbol.name, outline(&symbol.children))).collect()
    }
    let of = |text: &str| outline(&symbols::symbols(&analyse(text)));
    assert_eq!(of(&example("graph.py")), "Model(main(layer()dataflow()))");
    assert_eq!(of(&(example("matmul.py") + "def plain(): pass\n")), "matmul(product())");
    assert_eq!(of(&kernel("tirx", "with T.sblock(''):\n            with T.sblock(")), "f(sblock(sblock()))");
}

#[test]
fn every_prefix_of_a_file_can_be_asked_about() {
    let mut answers = 0;
    for text in [example("graph.py"), example("matmul.py").replace("vk", "é😀").replace('\n', "\r\n")] {
        for (end, _) in text.char_indices() {
            let (analysis, offset) = (analyse(&text[..end]), size(end));
            answers += usize::from(completions(&analysis, offset).is_some());
            answers += usize::from(signature_help(&analysis, offset).is_some());
            answers += usize::from(Symbol::at(&analysis, offset).is_some());
            answers += all_hints(&analysis).len() + symbols::symbols(&analysis).len();
            answers += roles(&analysis, TextRange::up_to(offset)).len() + folds(&analysis).map_or(0, |all| all.len());
            answers += selections(&analysis, size(end.saturating_sub(1))).len();
        }
    }
    assert!(answers > 1000, "{answers}");
}
