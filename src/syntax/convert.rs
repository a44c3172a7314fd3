//! Turns tree-sitter's tree for one line into [`ast`](super::ast) nodes.

use std::cell::Cell;

use tree_sitter::Node;

use super::ast::*;
use super::line::Fault;

/// Deeper than TVM's own parser can recurse.
const MAX_DEPTH: u32 = 1000;

type Converted<T> = Result<T, Fault>;

pub struct Converter {
    /// Where each token starts in the parsed text. Anything outside them is scaffolding.
    starts: Vec<usize>,
    end: usize,
    first_token: TokenId,
    /// The stars that were given to the parser as minus signs.
    stars: Vec<TokenId>,
    depth: Cell<u32>,
}

fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

fn fields<'t>(node: Node<'t>, name: &str) -> Vec<Node<'t>> {
    node.children_by_field_name(name, &mut node.walk()).collect()
}

fn field<'t>(node: Node<'t>, name: &str) -> Converted<Node<'t>> {
    node.child_by_field_name(name).ok_or(Fault::Incomplete)
}

fn first_child(node: Node) -> Converted<Node> {
    node.named_child(0).ok_or(Fault::Incomplete)
}

fn has_comma(node: Node) -> bool {
    node.children(&mut node.walk()).any(|child| child.kind() == ",")
}

impl Converter {
    pub fn new(starts: Vec<usize>, end: usize, first_token: TokenId, stars: Vec<TokenId>) -> Converter {
        Converter { starts, end, first_token, stars, depth: Cell::new(0) }
    }

    fn token_at(&self, byte: usize) -> TokenId {
        self.first_token + self.starts.partition_point(|&start| start <= byte).saturating_sub(1) as TokenId
    }

    fn token(&self, node: Node) -> TokenId {
        self.token_at(node.start_byte())
    }

    fn span(&self, node: Node) -> Span {
        Span { first: self.token(node), last: self.token_at(node.end_byte().saturating_sub(1)) }
    }

    fn unexpected(&self, node: Node) -> Fault {
        Fault::Unexpected(self.token(node))
    }

    pub fn locate_error(&self, mut node: Node) -> Fault {
        while let Some(inner) = node.children(&mut node.walk()).find(|child| child.has_error()) {
            node = inner;
        }
        if node.end_byte() + 1 >= self.end { Fault::Incomplete } else { self.unexpected(node) }
    }

    pub fn line(&self, root: Node) -> Converted<Syntax> {
        let top = children(root);
        let mut node = *top.first().ok_or(Fault::Incomplete)?;
        if node.start_byte() < self.starts[0] {
            node = field(node, "alternative")?;
        }
        let Some(header) = self.header(node)? else {
            return Ok(Syntax { header: None, statements: self.statements(&top)? });
        };
        let body = node.child_by_field_name("body").or(node.child_by_field_name("consequence"));
        Ok(Syntax { header: Some(header), statements: self.statements(&body.map(children).unwrap_or_default())? })
    }

    fn header(&self, node: Node) -> Converted<Option<Header>> {
        let part = |name| self.expr(field(node, name)?);
        Ok(Some(match node.kind() {
            _ if node.child(0).is_some_and(|keyword| keyword.kind() == "async") => Header::Other,
            "decorated_definition" => Header::Decorator(self.expr(first_child(first_child(node)?)?)?),
            "class_definition" => Header::Class {
                name: self.token(field(node, "name")?),
                bases: field(node, "superclasses").map_or(Ok(Box::default()), |bases| self.arguments(bases))?,
            },
            "for_statement" => Header::For { target: part("left")?, iterable: part("right")? },
            "while_statement" => Header::While(part("condition")?),
            "if_statement" => Header::If(part("condition")?),
            "elif_clause" => Header::Elif(part("condition")?),
            "else_clause" => Header::Else,
            "with_statement" => {
                let mut items = Vec::new();
                for item in children(first_child(node)?) {
                    self.with_items(field(item, "value")?, &mut items)?;
                }
                Header::With(items.into())
            }
            _ => return Ok(None),
        }))
    }

    fn with_items(&self, node: Node, items: &mut Vec<WithItem>) -> Converted<()> {
        match node.kind() {
            "tuple" | "parenthesized_expression" => {
                return children(node).into_iter().try_for_each(|item| self.with_items(item, items));
            }
            "as_pattern" => {
                let alias = field(node, "alias")?;
                let target = Some(self.expr(alias.named_child(0).unwrap_or(alias))?);
                items.push(WithItem { context: self.expr(first_child(node)?)?, target });
            }
            _ => items.push(WithItem { context: self.expr(node)?, target: None }),
        }
        Ok(())
    }

    fn statements(&self, nodes: &[Node]) -> Converted<Box<[Statement]>> {
        let written = nodes.iter().filter(|node| node.start_byte() < self.end);
        written.map(|&node| Ok(Statement { kind: self.statement(node)?, span: self.span(node) })).collect()
    }

    fn statement(&self, node: Node) -> Converted<StatementKind> {
        let parts = children(node);
        let optional = |index: usize| parts.get(index).map(|&part| self.expr(part)).transpose();
        Ok(match node.kind() {
            "expression_statement" if has_comma(node) => {
                StatementKind::Expr(Expr { kind: ExprKind::Tuple(self.exprs(&parts)?), span: self.span(node) })
            }
            "expression_statement" => return self.simple(first_child(node)?),
            "return_statement" => StatementKind::Return(optional(0)?),
            "assert_statement" => StatementKind::Assert { test: self.expr(first_child(node)?)?, message: optional(1)? },
            "import_statement" | "import_from_statement" | "future_import_statement" => self.import(node)?,
            "global_statement" | "nonlocal_statement" => {
                StatementKind::Global(parts.iter().map(|&name| self.token(name)).collect())
            }
            "pass_statement" => StatementKind::Pass,
            "break_statement" => StatementKind::Break,
            "continue_statement" => StatementKind::Continue,
            "raise_statement" => StatementKind::Raise(optional(0)?),
            "delete_statement" => StatementKind::Delete(self.expr(first_child(node)?)?),
            "type_alias_statement" => StatementKind::Other,
            _ => return self.simple(node),
        })
    }

    fn simple(&self, node: Node) -> Converted<StatementKind> {
        let part = |name| self.expr(field(node, name)?);
        Ok(match node.kind() {
            "augmented_assignment" => {
                let symbol = field(node, "operator")?.kind();
                let operator = BinaryOp::from_symbol(&symbol[..symbol.len() - 1]).ok_or(self.unexpected(node))?;
                StatementKind::Augmented { target: part("left")?, operator, value: part("right")? }
            }
            "assignment" if field(node, "type").is_ok() => StatementKind::Annotated {
                target: part("left")?,
                annotation: part("type")?,
                value: self.optional(node, "right")?,
            },
            "assignment" => {
                let (mut targets, mut rest) = (Vec::new(), node);
                while rest.kind() == "assignment" {
                    targets.push(self.expr(field(rest, "left")?)?);
                    rest = field(rest, "right")?;
                }
                StatementKind::Assign { targets: targets.into(), value: self.expr(rest)? }
            }
            _ => StatementKind::Expr(self.expr(node)?),
        })
    }

    fn import(&self, node: Node) -> Converted<StatementKind> {
        let module = node.child_by_field_name("module_name").map(|name| self.span(name));
        let mut imports = Vec::new();
        for name in fields(node, "name") {
            let alias = name.child_by_field_name("alias").map(|alias| self.token(alias));
            let path = if alias.is_some() { field(name, "name")? } else { name };
            imports.push(Import { module, name: Some(self.span(path)), alias });
        }
        if imports.is_empty() {
            imports.push(Import { module, name: None, alias: None });
        }
        Ok(StatementKind::Import(imports.into()))
    }

    pub fn parameter(&self, node: Node) -> Converted<Parameter> {
        let mut name = node;
        let mut stars = 0;
        while let Some(inner) = name.named_child(0) {
            stars += match name.kind() {
                "list_splat_pattern" => 1,
                "dictionary_splat_pattern" => 2,
                _ => 0,
            };
            name = inner;
        }
        Ok(Parameter {
            name: (name.kind() == "identifier").then(|| self.token(name)),
            stars,
            annotation: self.optional(node, "type")?,
            default: self.optional(node, "value")?,
        })
    }

    fn optional(&self, node: Node, name: &str) -> Converted<Option<Expr>> {
        node.child_by_field_name(name).map(|part| self.expr(part)).transpose()
    }

    fn exprs(&self, nodes: &[Node]) -> Converted<Box<[Expr]>> {
        nodes.iter().map(|&node| self.expr(node)).collect()
    }

    fn expr(&self, node: Node) -> Converted<Expr> {
        if node.kind() == "type" {
            return self.expr(first_child(node)?);
        }
        if self.depth.replace(self.depth.get() + 1) > MAX_DEPTH {
            return Err(Fault::TooDeep);
        }
        let kind = self.expr_kind(node)?;
        self.depth.set(self.depth.get() - 1);
        Ok(hoist_star(Expr { kind, span: self.span(node) }))
    }

    fn expr_kind(&self, node: Node) -> Converted<ExprKind> {
        let part = |name| self.expr(field(node, name)?);
        let inner = || Ok(Box::new(self.expr(first_child(node)?)?));
        Ok(match node.kind() {
            "identifier" | "as_pattern_target" => ExprKind::Name,
            "integer" => ExprKind::Number,
            "string" | "concatenated_string" => ExprKind::Str,
            "none" => ExprKind::None,
            "true" => ExprKind::Bool(true),
            "false" => ExprKind::Bool(false),
            "attribute" | "member_type" => ExprKind::Attribute(inner()?),
            "call" => ExprKind::Call(inner()?, self.arguments(field(node, "arguments")?)?),
            "subscript" => ExprKind::Subscript(inner()?, self.index(node, &children(node)[1..])?),
            "generic_type" => {
                let list = node.named_child(1).ok_or(Fault::Incomplete)?;
                ExprKind::Subscript(inner()?, self.index(list, &children(list))?)
            }
            "slice" => self.slice(node)?,
            "tuple_pattern" if node.named_child_count() == 1 && !has_comma(node) => ExprKind::Parenthesized(inner()?),
            "tuple" | "tuple_pattern" | "expression_list" | "pattern_list" => {
                ExprKind::Tuple(self.exprs(&children(node))?)
            }
            "list" | "list_pattern" => ExprKind::List(self.exprs(&children(node))?),
            "set" => ExprKind::Set(self.exprs(&children(node))?),
            "dictionary" => {
                ExprKind::Dict(children(node).into_iter().map(|entry| self.entry(entry)).collect::<Converted<_>>()?)
            }
            "parenthesized_expression" => ExprKind::Parenthesized(inner()?),
            "list_splat" | "list_splat_pattern" => ExprKind::Starred(inner()?),
            "not_operator" => ExprKind::Unary(UnaryOp::Not, inner()?),
            "unary_operator" if self.stars.contains(&self.token(node)) => ExprKind::Starred(inner()?),
            "unary_operator" => match field(node, "operator")?.kind() {
                "-" => ExprKind::Unary(UnaryOp::Minus, inner()?),
                "+" => ExprKind::Unary(UnaryOp::Plus, inner()?),
                _ => ExprKind::Unary(UnaryOp::Invert, inner()?),
            },
            "binary_operator" | "boolean_operator" => {
                ExprKind::Binary(self.operator(field(node, "operator")?)?, Box::new([part("left")?, part("right")?]))
            }
            "comparison_operator" => self.comparison(node)?,
            "conditional_expression" => {
                ExprKind::Conditional(self.exprs(&children(node))?.try_into().map_err(|_| Fault::Incomplete)?)
            }
            "lambda" => {
                let listed = node.child_by_field_name("parameters").map(children).unwrap_or_default();
                let parameters =
                    listed.into_iter().map(|parameter| self.parameter(parameter)).collect::<Converted<_>>()?;
                ExprKind::Lambda(parameters, Box::new(part("body")?))
            }
            "list_comprehension" => self.comprehension(ComprehensionKind::List, node)?,
            "set_comprehension" => self.comprehension(ComprehensionKind::Set, node)?,
            "dictionary_comprehension" => self.comprehension(ComprehensionKind::Dict, node)?,
            "generator_expression" => self.comprehension(ComprehensionKind::Generator, node)?,
            "named_expression" => ExprKind::Named(Box::new(part("value")?)),
            "yield" if node.child(1).is_some_and(|word| word.kind() == "from") => ExprKind::YieldFrom(inner()?),
            "yield" => ExprKind::Yield(node.named_child(0).map(|_| inner()).transpose()?),
            "assignment" | "augmented_assignment" | "as_pattern" => return Err(self.unexpected(node)),
            _ => ExprKind::Other,
        })
    }

    fn operator(&self, node: Node) -> Converted<BinaryOp> {
        BinaryOp::from_symbol(node.kind()).ok_or(self.unexpected(node))
    }

    fn comparison(&self, node: Node) -> Converted<ExprKind> {
        let parts: Vec<Node> = node.children(&mut node.walk()).collect();
        let first = self.expr(first_child(node)?)?;
        let links = parts[1..].chunks_exact(2).map(|link| Ok((self.operator(link[0])?, self.expr(link[1])?)));
        Ok(match <[_; 1]>::try_from(links.collect::<Converted<Vec<_>>>()?) {
            Ok([(operator, second)]) => ExprKind::Binary(operator, Box::new([first, second])),
            Err(links) => ExprKind::Chain(Box::new(first), links.into()),
        })
    }

    fn index(&self, list: Node, indices: &[Node]) -> Converted<Box<Expr>> {
        Ok(Box::new(match indices {
            [] => return Err(self.unexpected(list)),
            [only] if !has_comma(list) && !self.stars.contains(&self.token(*only)) => self.expr(*only)?,
            [first, ..] => {
                let span = Span { first: self.token(*first), last: self.span(list).last - 1 };
                Expr { kind: ExprKind::Tuple(self.exprs(indices)?), span }
            }
        }))
    }

    fn slice(&self, node: Node) -> Converted<ExprKind> {
        let mut bounds = [None, None, None];
        let mut position = 0;
        for part in node.children(&mut node.walk()) {
            if part.is_named() {
                bounds[position] = Some(self.expr(part)?);
            } else {
                position += 1;
            }
        }
        Ok(ExprKind::Slice(Box::new(bounds)))
    }

    fn entry(&self, node: Node) -> Converted<(Option<Expr>, Expr)> {
        match node.kind() {
            "pair" => Ok((self.optional(node, "key")?, self.expr(field(node, "value")?)?)),
            "dictionary_splat" => Ok((None, self.expr(first_child(node)?)?)),
            _ => Ok((None, self.expr(node)?)),
        }
    }

    fn arguments(&self, list: Node) -> Converted<Box<[Argument]>> {
        let nodes = if list.kind() == "generator_expression" { vec![list] } else { children(list) };
        let mut after_keyword = false;
        let convert = |node: Node| {
            let (kind, value) = match node.kind() {
                "keyword_argument" => (ArgumentKind::Keyword(self.token(node)), field(node, "value")?),
                "dictionary_splat" => (ArgumentKind::Keywords, first_child(node)?),
                _ => (ArgumentKind::Positional, node),
            };
            let value = self.expr(value)?;
            match kind {
                ArgumentKind::Positional if after_keyword && !matches!(value.kind, ExprKind::Starred(_)) => {
                    return Err(self.unexpected(node));
                }
                ArgumentKind::Positional => {}
                _ => after_keyword = true,
            }
            Ok(Argument { kind, value })
        };
        nodes.into_iter().map(convert).collect()
    }

    fn comprehension(&self, kind: ComprehensionKind, node: Node) -> Converted<ExprKind> {
        let (key, element) = self.entry(field(node, "body")?)?;
        let clause = |node: Node| match node.kind() {
            "if_clause" => Ok(Clause::If(self.expr(first_child(node)?)?)),
            _ => Ok(Clause::For {
                target: self.expr(field(node, "left")?)?,
                iterable: self.expr(field(node, "right")?)?,
            }),
        };
        let clauses = children(node).into_iter().skip(1).map(clause).collect::<Converted<_>>()?;
        Ok(ExprKind::Comprehension(Box::new(Comprehension { kind, key, element, clauses })))
    }
}

/// The grammar sometimes reads `*a.b()` as `(*a).b()`; in Python the star takes the whole expression.
fn hoist_star(mut expr: Expr) -> Expr {
    let leftmost = match &mut expr.kind {
        ExprKind::Attribute(first) | ExprKind::Call(first, _) | ExprKind::Subscript(first, _) => &mut **first,
        ExprKind::Binary(_, operands) => &mut operands[0],
        _ => return expr,
    };
    match std::mem::replace(&mut leftmost.kind, ExprKind::Other) {
        ExprKind::Starred(operand) => *leftmost = *operand,
        kind => {
            leftmost.kind = kind;
            return expr;
        }
    }
    let span = expr.span;
    expr.span.first += 1;
    Expr { kind: ExprKind::Starred(Box::new(expr)), span }
}
