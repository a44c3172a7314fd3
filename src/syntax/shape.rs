//! Parses token shapes with tree-sitter, each distinct shape once.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use rustc_hash::FxHashMap;
use tree_sitter::{Node, Parser};

use super::ast::{Def, Expr, Header, Parameter, Piece, Span, StatementKind, Syntax, TokenId};
use super::convert::Converter;
use super::line::Fault;
use super::token::{self, Kind};

/// Tokens remembered per table. Typing makes new shapes without end, so a full table starts afresh.
const TABLE_TOKENS: usize = 1 << 18;

type Parse<T> = Result<Arc<T>, Fault>;

struct Memo<T>(LazyLock<RwLock<Table<T>>>);

struct Table<T> {
    shapes: FxHashMap<Box<[Kind]>, Parse<T>>,
    tokens: usize,
}

impl<T> Memo<T> {
    const fn new() -> Memo<T> {
        Memo(LazyLock::new(|| RwLock::new(Table { shapes: FxHashMap::default(), tokens: 0 })))
    }

    fn get(&self, kinds: &[Kind], parse: impl FnOnce() -> Result<T, Fault>) -> Parse<T> {
        if let Some(known) = self.0.read().unwrap_or_else(PoisonError::into_inner).shapes.get(kinds) {
            return known.clone();
        }
        let parsed = parse().map(Arc::new);
        let mut table = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if table.tokens > TABLE_TOKENS {
            table.shapes.clear();
            table.tokens = 0;
        }
        table.tokens += kinds.len();
        table.shapes.insert(kinds.into(), parsed.clone());
        parsed
    }
}

static LINES: Memo<Syntax> = Memo::new();
static PARAMETERS: Memo<Parameter> = Memo::new();
static EXPRESSIONS: Memo<Expr> = Memo::new();

pub fn line(kinds: &[Kind]) -> Parse<Syntax> {
    LINES.get(kinds, || {
        check_tokens(kinds)?;
        match kinds {
            [token::DEF, ..] => definition(kinds, 0),
            [token::ASYNC, token::DEF, ..] => definition(kinds, 1),
            _ => statements(kinds),
        }
    })
}

/// Finds the faults that need no grammar, which are most of those seen while typing.
fn check_tokens(kinds: &[Kind]) -> Result<(), Fault> {
    let mut open = Vec::new();
    for (index, &kind) in kinds.iter().enumerate() {
        if token::opens_bracket(kind) {
            open.push(index);
        } else if kind == token::INVALID
            || token::closes_bracket(kind)
                && open.pop().is_none_or(|opener| kinds[opener] - token::OPEN_PAREN != kind - token::CLOSE_PAREN)
        {
            return Err(Fault::Unexpected(index as TokenId));
        }
    }
    open.pop().map_or(Ok(()), |opener| Err(Fault::Unclosed(opener as TokenId)))
}

/// The positions from `from` on that lie outside any bracket opened after it.
fn outermost(kinds: &[Kind], from: usize) -> impl Iterator<Item = usize> {
    let mut depth = 0;
    (from..kinds.len()).filter(move |&index| {
        let outside = depth == 0;
        depth += i32::from(token::opens_bracket(kinds[index])) - i32::from(token::closes_bracket(kinds[index]));
        outside
    })
}

/// Splits the bracketed list that opens at `open` into its items. Also returns the position after it.
fn items(kinds: &[Kind], open: usize) -> (Vec<Span>, usize) {
    let (mut found, mut first, mut lambdas) = (Vec::new(), open + 1, 0);
    for index in outermost(kinds, open + 1) {
        let closes = token::closes_bracket(kinds[index]);
        match kinds[index] {
            token::LAMBDA => lambdas += 1,
            token::COLON if lambdas > 0 => lambdas -= 1,
            token::COMMA if lambdas == 0 => {
                found.push(Span { first: first as TokenId, last: index.max(first + 1) as TokenId - 1 });
                first = index + 1;
            }
            _ if closes && index > first => found.push(Span { first: first as TokenId, last: index as TokenId - 1 }),
            _ => {}
        }
        if closes {
            return (found, index + 1);
        }
    }
    (found, kinds.len())
}

/// Parses a `def` line in pieces, so that a broken parameter costs only itself.
fn definition(kinds: &[Kind], keyword: usize) -> Result<Syntax, Fault> {
    let expect = |index: usize, kind: Kind| match kinds.get(index) {
        Some(found) if *found == kind => Ok(()),
        Some(_) => Err(Fault::Unexpected(index as TokenId)),
        None => Err(Fault::Incomplete),
    };
    let slice = |span: Span| &kinds[span.first as usize..=span.last as usize];
    expect(keyword + 1, token::NAME)?;
    let (generics, open) = if kinds.get(keyword + 2) == Some(&token::OPEN_BRACKET) {
        items(kinds, keyword + 2)
    } else {
        (Vec::new(), keyword + 2)
    };
    expect(open, token::OPEN_PAREN)?;
    let (parameters, after) = items(kinds, open);
    let colon = outermost(kinds, after).find(|&index| kinds[index] == token::COLON).ok_or(Fault::Incomplete)?;
    let mut returns = None;
    if colon > after {
        expect(after, token::ARROW)?;
        let span = Span { first: after as TokenId + 1, last: (colon - 1).max(after + 1) as TokenId };
        returns = Some(Piece { span, syntax: expression(slice(span)).ok() });
    }
    let header = Header::Def(Def {
        name: keyword as TokenId + 1,
        type_parameters: generics.iter().map(|span| span.first).collect(),
        parameters: parameters.into_iter().map(|span| Piece { span, syntax: parameter(slice(span)).ok() }).collect(),
        returns,
    });
    with_body(header, kinds, colon)
}

/// A header, with the statements that follow its colon on the same line.
fn with_body(header: Header, kinds: &[Kind], colon: usize) -> Result<Syntax, Fault> {
    let mut syntax = Syntax::default();
    if colon + 1 < kinds.len() {
        syntax = parse("", kinds, colon + 1, "", |converter, root| converter.line(root))?;
    }
    Ok(Syntax { header: Some(header), ..syntax })
}

/// A clause of `try` or `match`, which the grammar only takes together with the others.
fn clause(kinds: &[Kind]) -> Option<Syntax> {
    let find = |kind: Kind, end: usize| outermost(&kinds[..end], 1).find(|&index| kinds[index] == kind);
    let colon = find(token::COLON, kinds.len())?;
    let expression = |from: usize, to: usize| {
        let syntax = parse("", &kinds[..to], from, "", |converter, root| converter.line(root)).ok()?;
        match syntax.statements.into_vec().pop()?.kind {
            StatementKind::Expr(expr) => Some(expr),
            _ => None,
        }
    };
    let header = match (kinds[0], find(token::AS, colon), find(token::IF, colon)) {
        (token::TRY, ..) => Header::Try,
        (token::FINALLY, ..) => Header::Finally,
        (token::EXCEPT, ..) if colon == 1 => Header::Except { classes: None, name: None },
        (token::EXCEPT, ..) if kinds[1] == token::STAR => return None,
        (token::EXCEPT, alias, _) => Header::Except {
            classes: Some(expression(1, alias.unwrap_or(colon))?),
            name: alias.map(|alias| alias as TokenId + 1),
        },
        (token::MATCH, ..) => Header::Match(expression(1, colon)?),
        (.., None) => Header::Case { pattern: expression(1, colon)?, guard: None },
        (.., Some(guard)) => {
            Header::Case { pattern: expression(1, guard)?, guard: Some(expression(guard + 1, colon)?) }
        }
    };
    with_body(header, kinds, colon).ok()
}

/// The stars that start an index, as in `A[*indices]`. The grammar rejects some of them.
fn starred_indices(kinds: &[Kind]) -> Vec<TokenId> {
    let mut stars = Vec::new();
    let mut in_subscript = Vec::new();
    for (index, &kind) in kinds.iter().enumerate() {
        let previous = index.checked_sub(1).map_or(token::INVALID, |index| kinds[index]);
        if token::opens_bracket(kind) {
            let follows_value = previous == token::NAME || token::closes_bracket(previous);
            in_subscript.push(kind == token::OPEN_BRACKET && follows_value);
        } else if token::closes_bracket(kind) {
            in_subscript.pop();
        } else if kind == token::STAR
            && matches!(previous, token::OPEN_BRACKET | token::COMMA)
            && in_subscript.last() == Some(&true)
        {
            stars.push(index as TokenId);
        }
    }
    stars
}

fn parameter(kinds: &[Kind]) -> Parse<Parameter> {
    PARAMETERS.get(kinds, || {
        parse("def a(", kinds, 0, "): pass", |converter, root| {
            let list = root.named_child(0).and_then(|function| function.child_by_field_name("parameters"));
            converter.parameter(list.and_then(|list| list.named_child(0)).ok_or(Fault::Incomplete)?)
        })
    })
}

fn expression(kinds: &[Kind]) -> Parse<Expr> {
    EXPRESSIONS.get(kinds, || match statements(kinds)?.statements.into_vec().pop().map(|only| only.kind) {
        Some(StatementKind::Expr(expr)) => Ok(expr),
        _ => Err(Fault::Unexpected(0)),
    })
}

/// Surrounds the line with the least text that makes it a whole program.
fn statements(kinds: &[Kind]) -> Result<Syntax, Fault> {
    let needs_body = kinds.last() == Some(&token::COLON);
    let (before, after) = match kinds.first() {
        None => return Ok(Syntax::default()),
        Some(&token::AT) => ("", "\nclass a: pass"),
        Some(&(token::ELIF | token::ELSE)) => ("if a: pass\n", if needs_body { "pass" } else { "" }),
        Some(&(token::TRY | token::EXCEPT | token::FINALLY | token::MATCH | token::CASE)) => {
            return Ok(clause(kinds).unwrap_or(Syntax { header: Some(Header::Other), ..Syntax::default() }));
        }
        Some(&first) if needs_body && super::scan::starts_header(first) => ("", "pass"),
        _ => ("", ""),
    };
    parse(before, kinds, 0, after, |converter, root| converter.line(root))
}

fn parse<T>(
    before: &str,
    kinds: &[Kind],
    from: usize,
    after: &str,
    convert: impl FnOnce(&Converter, Node) -> Result<T, Fault>,
) -> Result<T, Fault> {
    thread_local! {
        static PARSER: RefCell<Parser> = RefCell::new({
            let mut parser = Parser::new();
            parser.set_language(&tree_sitter_python::LANGUAGE.into()).expect("the grammar matches the library");
            parser
        });
    }
    let mut text = String::from(before);
    if from >= kinds.len() {
        return Err(Fault::Incomplete);
    }
    let mut starts = Vec::with_capacity(kinds.len());
    let stars = starred_indices(kinds);
    for (index, &kind) in kinds.iter().enumerate().skip(from) {
        starts.push(text.len());
        let is_starred_index = stars.binary_search(&(index as TokenId)).is_ok();
        text.push_str(token::spelling(if is_starred_index { token::MINUS } else { kind }));
        text.push(' ');
    }
    let converter = Converter::new(starts, text.len(), from as TokenId, stars);
    text.push_str(after);
    text.push('\n');
    let tree = PARSER.with_borrow_mut(|parser| parser.parse(&text, None)).ok_or(Fault::TooDeep)?;
    if tree.root_node().has_error() {
        return Err(converter.locate_error(tree.root_node()));
    }
    convert(&converter, tree.root_node())
}
