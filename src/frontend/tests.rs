//! What no command shows: when a lowered function stays valid, and what an edit sees of it.

use super::{Choices, Context, File, Input, Outline, Unit, lower};
use crate::dialect::Dialect;
use crate::ir::tir::{PrimFunc, StmtKind};
use crate::ir::{Definition, Naming};
use crate::print;
use crate::syntax::Tree;

const FILE: &str = "\
STEP = 2
UNUSED = 0
def offset(i):
    return i * STEP
def width():
    return 8
@T.macro
def clear(A, n):
    for i in range(n):
        A[offset(i)] = 0
def make(rows, dtype):
    @T.prim_func(s_tir=True)
    def kernel(A: T.Buffer((rows, STEP, width()), dtype), B: T.Buffer((16,), 'int32')):
        clear(B, 4)
make(3, 'int8')
";

fn outline(text: &str) -> Outline {
    let file = File { tree: Tree::parse(text), ..File::default() }.into();
    super::outline(Input { file, resolver: None, choices: &Choices::default(), examples: &Vec::new, impure: &[] })
}

fn lowered(is_for_edit: bool) -> (Unit, Outline) {
    let outline = outline(FILE);
    let site = &outline.sites[0];
    let nothing = super::Assumptions::default();
    let cx =
        Context { assumptions: is_for_edit.then_some(&nothing), ..Context::new(outline.env(site), Dialect::default()) };
    (lower(site.suite(), cx, None), outline)
}

fn kernel(unit: &Unit) -> &PrimFunc {
    let Some(Definition::Prim(function)) = unit.definition() else { panic!("the unit is no kernel") };
    function
}

#[test]
fn a_function_is_stale_when_what_its_macros_and_helpers_read_changes() {
    let (unit, _) = lowered(false);
    let survives = |old: &str, new: &str| {
        let outline = outline(&FILE.replace(old, new));
        unit.agrees_with_host(outline.env(&outline.sites[0]))
    };
    assert!(survives("UNUSED = 0", "UNUSED = 1\n# text that moves the rest"));
    assert!(!survives("= 0\ndef make", "= 1\ndef make"));
    assert!(!survives("i * STEP", "i + STEP"));
    assert!(!survives("STEP = 2", "STEP = 3"));
    assert!(!survives("make(3,", "make(4,"));
}

#[test]
fn an_edit_sees_no_value_of_the_host() {
    let signature = |is_for_edit| kernel(&lowered(is_for_edit).0).buffers().next().map(print::buffer_type);
    assert_eq!(signature(false).as_deref(), Some("T.Buffer((3, 2, 8), \"int8\")"));
    assert_eq!(signature(true).as_deref(), Some("T.Buffer((rows, STEP, width()), dtype)"));
    assert!(lowered(false).0.captures_constants());
}

#[test]
fn what_a_macro_expands_to_comes_from_its_call() {
    let (unit, outline) = lowered(false);
    let expanded = &kernel(&unit).body[0];
    let StmtKind::For(inner) = &expanded.kind else { panic!("the macro gave no loop") };
    assert_eq!(inner.var.naming, Naming::Generated);
    for origin in [expanded.origin, inner.body[0].origin] {
        let text = unit.locate(origin).map(|range| &FILE[range + outline.sites[0].range.start()]);
        assert_eq!(text, Some("clear(B, 4)"));
    }
}
