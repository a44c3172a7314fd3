//! The scanner and the line parser agree with a plain parse of the whole file.

use tvmscript_analyzer::internals::syntax::{Suite, Tree};

use crate::support::samples;

const TRICKY: &str = r#"import os, a.b as c
from . import (x,
y)
@decorate(1)
async def f[T: int](a, /, b: int = 1, *args: str, c=lambda p, q: p, **rest) -> "T": return a; pass
class K(Base, metaclass=Meta):
	"""A (docstring
def not_code():
	"""
	x = [
1,
    2,  # ) a comment
]
	y = 1 + \
2
s = f"{d["k"]!r:>{width}} {{ '" 'b\'' r"\d"
try: pass
except (A, B) as error:
    raise
finally:
    del s, c
match s:
    case [1, *more] if more:
        print(*a.b(), **k)
match = {**a, 'k': [i for i in range(3)
if i
for j in i]}
with (open(p) as f, g() as (h, k)):
    while not 0 < f <= 1e-3: break
    else: assert x, "é"
value: T.let[T.int32] = a[1:2, ::3, ...] if (n := 0x_f) else -1j
"#;

/// The start and the depth of every logical line.
fn our_lines(suite: Suite, depth: usize, found: &mut Vec<(usize, usize)>) {
    for placed in suite {
        assert!(placed.line().syntax().is_ok(), "cannot parse {:?}", placed.line().text());
        found.push((placed.start().into(), depth));
        our_lines(placed.body(), depth + 1, found);
    }
}

fn whole_file_lines(node: tree_sitter::Node, text: &str, depth: usize, found: &mut Vec<(usize, usize)>) {
    let kind = node.kind();
    let is_clause = matches!(
        kind,
        "elif_clause" | "else_clause" | "except_clause" | "finally_clause" | "case_clause" | "decorator"
    );
    let starts_line = text[..node.start_byte()].rsplit('\n').next().unwrap().trim().is_empty();
    if starts_line
        && (is_clause || kind.ends_with("_statement") || matches!(kind, "function_definition" | "class_definition"))
    {
        found.push((node.start_byte(), depth));
    }
    for child in node.named_children(&mut node.walk()) {
        whole_file_lines(child, text, depth + usize::from(kind == "block"), found);
    }
}

#[test]
fn valid_files_nest_as_a_whole_file_parse_does() {
    let mut parser = tree_sitter::Parser::new();
    parser.set_language(&tree_sitter_python::LANGUAGE.into()).unwrap();
    let mut compared = 0;
    // Half-typed samples are left out by name: the grammar accepts some invalid files.
    for text in samples().into_iter().filter(|text| !text.contains("# syntax-error at")).chain([TRICKY.into()]) {
        let whole = parser.parse(&text, None).unwrap();
        assert!(!whole.root_node().has_error(), "{text}");
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        our_lines(Tree::parse(&text).top(), 0, &mut ours);
        whole_file_lines(whole.root_node(), &text, 0, &mut theirs);
        assert_eq!(ours, theirs, "{text}");
        compared += ours.len();
    }
    assert!(compared > 100);
}

#[test]
fn an_open_bracket_or_quote_ends_at_the_next_statement() {
    for broken in ["x = f(", "x = f(a,", "x = [1, (2", "x = 'open", "x = f('open", "x = f\"{a", "for i in g(1"] {
        let text = format!("def f():\n    {broken}\n    y = 1\n    z = 2\n\ndef g():\n    pass\n");
        let mut valid = Vec::new();
        Tree::parse(&text).top().for_each_nested(&mut |placed| {
            valid.extend(placed.line().syntax().ok().map(|_| placed.line().text().trim().to_string()))
        });
        assert_eq!(valid, ["def f():", "y = 1", "z = 2", "def g():", "pass"], "after {broken}");
    }
}
