//! Passes and the actions on Relax bindings keep what a program computes.

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use tvmscript_analyzer::internals::frontend::script::read_call;
use tvmscript_analyzer::internals::ide::actions::actions_in;
use tvmscript_analyzer::internals::interp::{self, Budget};
use tvmscript_analyzer::internals::ir::Module;
use tvmscript_analyzer::internals::passes;
use tvmscript_analyzer::internals::tensor::Tensor;
use tvmscript_analyzer::internals::text::{TextRange, apply_edits, size};

use crate::support::difference;
use crate::support::{analyse, for_all};

const PRELUDE: &str = r#"from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def bump(a: T.handle):
        n = T.int64()
        A = T.match_buffer(a, (n, T.int64(4)))
        for i, j in T.grid(n, 4):
            A[i, j] = A[i, j] + T.float32(1)

    @R.function(private=True)
    def both(pair: R.Tuple(TENSOR, TENSOR), spare: TENSOR):
        v1 = R.add(pair[0], pair[1])
        return (v1, R.negative(v1), pair[1])

    @R.function(private=True)
    def flowing(v0: TENSOR) -> TENSOR:
        with R.dataflow():
            u = R.abs(v0)
            w = R.subtract(u, v0)
            R.output(w)
        return w

    @R.function
    def main(v0: TENSOR, c: R.Tensor((), "bool")):
        n = T.int64()
        cls = Module
"#;

/// `@` is the variable that a step binds, and each `{}` an earlier one.
const PURE: &[&str] = &[
    "@ = R.add({}, {})",
    "@ = R.add(v0, v0)",
    "@ = {}",
    "@ = R.subtract(R.abs({}), R.abs({}))",
    "@ = R.nn.softmax({}, axis=0)",
    "k = R.const([1, 2, 3, 4], 'float32')\nkk = R.multiply(k, k)\n@ = R.add({}, kk)",
    "@ = R.multiply({}, R.negative(R.const(1.5)))",
    "t = ({}, {})\n@ = t[1]",
    "left, right = R.split({}, 2, axis=1)\n@ = R.concat((right, left), axis=1)",
    "@ = R.match_cast({}, R.Tensor((n, 4), 'float32'))",
    "@ = R.reshape(R.reshape({}, (n * 4,)), (n, 4))",
    "@ = cls.flowing({})",
    "@ = cls.both(({}, {}), v0)[1]",
    "p = cls.both(({}, v0), {})\n@ = R.add(p[0], p[1])",
    "own = R.add(v0, v0)\n@ = R.call_tir_inplace(cls.bump, (own,), out_ty=R.Tensor((n, 4), 'float32'), inplace_indices=[0])",
    "g = R.const([1, 2, 3, 4], 'float32')\n@ = R.nn.batch_norm({}, g, g, g, g, axis=1, training=False)[0]",
];

const NESTING: &[&str] = &[
    "if c:\n    @ = R.abs({})\nelse:\n    w = R.negative({})\n    @ = w",
    "if c:\n    @ = cls.flowing({})\nelif R.logical_not(c):\n    @ = R.add(v0, v0)\nelse:\n    @ = {}",
    "@R.function\ndef inner(p: TENSOR):\n    return R.add(p, {})\n@ = inner({})",
];

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}

/// Names are bound again and again, so that a careless substitution would capture one.
fn module() -> impl Strategy<Value = String> {
    let step = |forms: &'static [&'static str]| (select(forms), 1..4usize, any::<[Index; 2]>());
    let group = prop_oneof![
        2 => (prop::collection::vec(step(PURE), 1..5), any::<bool>()),
        1 => (prop::collection::vec(step(NESTING), 1..2), Just(false)),
    ];
    prop::collection::vec(group, 1..4).prop_map(|groups| {
        let (mut body, mut names) = (String::new(), vec!["v0".to_string()]);
        for (steps, is_dataflow) in groups {
            let (mut text, mut bound) = (String::new(), BTreeSet::new());
            for (form, target, operands) in steps {
                let form = form.replace("@ ", &format!("v{target} "));
                text +=
                    &(operands.iter().fold(form, |form, operand| form.replacen("{}", operand.get(&names).as_str(), 1))
                        + "\n");
                names.push(format!("v{target}"));
                bound.insert(format!("v{target}"));
            }
            let outputs = bound.into_iter().collect::<Vec<_>>().join(", ");
            body += &if is_dataflow {
                format!("with R.dataflow():\n{}    R.output({outputs})\n", indented(&text))
            } else {
                text
            };
        }
        body += &format!("return ({}, {})", names[names.len() - 1], names[names.len() / 2]);
        (PRELUDE.to_string() + &indented(&indented(&body))).replace("TENSOR", "R.Tensor((\"n\", 4), \"float32\")")
    })
}

pub fn results(module: &Module, inputs: &[Tensor]) -> Result<Vec<Tensor>, TestCaseError> {
    let results = interp::run(module, module.get("main").unwrap(), inputs.to_vec(), &Budget::DEFAULT);
    results.map_err(|fault| TestCaseError::fail(fault.to_string()))
}

pub fn inputs(module: &Module, seed: u64) -> Vec<Tensor> {
    interp::seeded_inputs(module, module.get("main").unwrap(), seed).unwrap()
}

/// Layout, precision and fusion need convolutions to work on, and have those in `models.rs`.
fn graph_passes<'a>() -> impl Iterator<Item = &'a str> {
    let elsewhere = ["ConvertLayout", "ToMixedPrecision", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"];
    let passes = passes::ALL.iter().filter(move |pass| pass.namespace == "relax" && !elsewhere.contains(&pass.name));
    passes.map(|pass| pass.name)
}

#[test]
fn no_pass_changes_its_input_or_what_it_computes() {
    let changed = RefCell::new(BTreeSet::new());
    for_all(40, (module(), any::<u64>()), |(text, seed)| {
        let analysis = analyse(&text);
        prop_assert!(
            analysis.diagnostics().iter().all(|found| !found.is_error()),
            "{:?} in\n{text}",
            analysis.diagnostics()
        );
        let (module, printed) = (analysis.definitions[0].module(), analysis.inferred(0));
        let inputs = inputs(&module, seed);
        let expected = results(&module, &inputs)?;
        let bind = format!("BindSymbolicVars({{'n': {}}}, 'main')", inputs[0].shape[0]);
        let calls = graph_passes().map(|name| if name == "BindSymbolicVars" { &bind } else { name });
        for call in calls.chain(["TopologicalSort('breadth-first', 'from-outputs')"]) {
            let call = read_call(call).unwrap();
            let result = passes::lookup(&call.name).unwrap().run(&module, &call);
            let result = result
                .map_err(|refusal| TestCaseError::fail(format!("{}: {} in\n{text}", call.name, refusal.message)))?;
            let difference = difference(&expected, &results(&result, &inputs)?);
            prop_assert!(difference.is_none(), "{}: {difference:?} in\n{text}", call.name);
            changed.borrow_mut().extend((!result.is(&module)).then_some(call.name));
        }
        prop_assert_eq!(analysis.inferred(0), printed);
        Ok(())
    });
    assert_eq!(changed.borrow().len(), graph_passes().count(), "{changed:?}");
}

#[test]
fn every_offered_action_gives_a_valid_file_with_the_same_results() {
    let applied = RefCell::new(BTreeSet::new());
    let choices = prop::collection::vec((any::<Index>(), 0..3usize, any::<Index>()), 4);
    for_all(100, (module(), any::<u64>(), choices), |(mut text, seed, choices)| {
        let module = analyse(&text).definitions[0].module();
        let inputs = inputs(&module, seed);
        let expected = results(&module, &inputs)?;
        for (line, count, choice) in choices {
            let (analysis, first) = (analyse(&text), text.find("@R.function").unwrap());
            let starts: Vec<usize> = text.match_indices('\n').map(|(at, _)| at + 1).filter(|at| *at > first).collect();
            let line = line.index(starts.len() - 1);
            let range = TextRange::new(size(starts[line]), size(starts[(line + count).min(starts.len() - 1)]));
            let mut offered = actions_in(&analysis, range);
            // Schedule primitives, whose names are in lower case, have tests of their own.
            offered.retain(|action| action.title.starts_with(char::is_uppercase));
            let Some(action) = offered.get(choice.index(offered.len().max(1))) else { continue };
            let context = format!("{} at {:?} in\n{text}", action.title, &text[range.start().into()..].lines().next());
            let edits = action
                .edits(&analysis)
                .map_err(|declined| TestCaseError::fail(format!("{}: {context}", declined.message)))?;
            prop_assert!(!edits.is_empty(), "nothing changes: {context}");
            text = apply_edits(&text, &edits);
            let after = analyse(&text);
            prop_assert!(after.diagnostics().iter().all(|found| !found.is_error()), "{context}");
            let difference = difference(&expected, &results(&after.definitions[0].module(), &inputs)?);
            prop_assert!(difference.is_none(), "{difference:?}: {context}");
            applied.borrow_mut().insert(action.title.split(':').next().unwrap().to_string());
        }
        Ok(())
    });
    assert!(applied.borrow().len() >= 15, "{applied:?}");
}

/// The text of `main`'s module after the action of this name, on what lies between two `$` or at one.
fn edited(name: &str, marked: &str) -> String {
    let text = marked.replace('$', "");
    let (start, last) = (marked.find('$').unwrap(), marked.rfind('$').unwrap());
    let (analysis, range) = (analyse(&text), TextRange::new(size(start), size(start.max(last - 1))));
    let offered = actions_in(&analysis, range);
    let action = offered.iter().find(|action| action.title.starts_with(name)).unwrap();
    action.edits(&analysis).map_or_else(|declined| declined.message, |edits| apply_edits(&text, &edits))
}

#[test]
fn a_selection_becomes_a_function_with_its_comments() {
    let before = r#"@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        a = R.exp(x)
        # Twice over.
        $b = R.add(a, a)
        c = R.multiply(b, x)  # the scaled one$
        return (b, c)
"#;
    let after = r#"@I.ir_module
class Module:
    @R.function(private=True)
    def main_part(a: R.Tensor(("n",), dtype="float32"), x: R.Tensor(("n",), dtype="float32")):
        # Twice over.
        b = R.add(a, a)
        c = R.multiply(b, x)  # the scaled one
        return (b, c)

    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        a = R.exp(x)
        results = Module.main_part(a, x)
        b = results[0]
        c = results[1]
        return (b, c)
"#;
    assert_eq!(edited("Extract", before), after);
}

#[test]
fn one_statement_is_folded_inlined_or_legalized_alone() {
    let text = r#"@I.ir_module
class Module:
    @R.function
    def twice(a: R.Tensor((2,), "int32")):
        b = R.add(a, a)
        return b

    @R.function
    def main(x: R.Tensor((2,), "int32")):
        c = R.const([3, 1], "int32")
        d = R.sort(R.negative(c))  # in order
        y = Module.twice(x)
        z = R.multiply(y, d)
        return R.add(z, Module.twice(z))
"#;
    let at = |name, place: &str| edited(name, &text.replace(place, &format!("${place}")));
    assert_eq!(
        at("FoldConstant: write", "d = "),
        text.replace("R.sort(R.negative(c))", r#"R.const([-3, -1], "int32")"#)
    );
    assert_eq!(at("Inline:", "y = "), text.replace("y = Module.twice(x)", "y = R.add(x, x)"));
    let legal = at("LegalizeOps: turn this", "z = ");
    assert!(
        legal.contains("z = R.call_tir(Module.multiply, (y, d), out_ty=") && legal.contains("return R.add(z,"),
        "{legal}"
    );
    assert_eq!(legal.matches("@T.prim_func").count(), 1);
}
