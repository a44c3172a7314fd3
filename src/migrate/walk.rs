//! Visits every statement and expression of a file, knowing which kind of function it stands in.

use smol_str::SmolStr;

use super::editor::{Call, Editor, literal};
use super::graph::Callees;
use crate::dialect::{Dialect, Version};
use crate::frontend::Value;
use crate::frontend::trace::Watch;
use crate::syntax::ast::{Expr, ExprKind, Header, StatementKind};
use crate::syntax::{Placed, Source, Suite};
use crate::text::TextRange;
use crate::workspace::Analysis;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Host,
    Kernel,
    Graph,
}

/// The function that is being converted.
pub struct Function {
    pub kind: Kind,
    pub from: Dialect,
    range: TextRange,
    /// The value of each name in it, once that is needed.
    values: Option<Vec<(TextRange, Value)>>,
    /// Names in scope, latest last, each with its rank if it was a pointer and becomes a buffer.
    pub pointers: Vec<(SmolStr, Option<usize>)>,
    /// Parameters that take the name of the size that they stand for.
    pub renamed: Vec<(SmolStr, SmolStr)>,
}

pub struct Walk<'a> {
    pub editor: Editor<'a>,
    pub function: Function,
    pub callees: Callees<'a>,
    /// The file has a structural assertion, and dates from before a kernel's name counted.
    pub hides_names: bool,
}

pub fn convert(analysis: &Analysis, version: Version) -> Editor<'_> {
    let mut compares = false;
    if analysis.has_symbols() == Some(false) && version.minor >= 14 {
        analysis
            .document
            .tree()
            .top()
            .for_each_nested(&mut |line| compares |= line.line().text().contains("structural_equal"));
    }
    let function = Function::new(Kind::Host, analysis.dialect, TextRange::default());
    let mut walk =
        Walk { editor: Editor::new(analysis, version), function, callees: Callees::default(), hides_names: compares };
    walk.suite(analysis.document.tree().top(), false);
    walk.editor.finish_imports();
    walk.editor
}

impl Function {
    fn new(kind: Kind, from: Dialect, range: TextRange) -> Function {
        Function { kind, from, range, values: None, pointers: Vec::new(), renamed: Vec::new() }
    }
}

impl<'a> Walk<'a> {
    /// The name under `T`, `R` or `I` that a dotted path stands for, such as `T.axis.S` under any alias.
    pub fn member(&self, source: &Source, expr: &Expr) -> Option<SmolStr> {
        self.editor.imports.member(source, expr)
    }

    /// What lowering found the name at this range to be.
    pub fn value(&mut self, name: TextRange) -> Option<&Value> {
        let (analysis, range) = (self.editor.analysis, self.function.range);
        let trace = || {
            let site = analysis.site_at(name.start())?;
            let mut values =
                analysis.trace(site, analysis.definitions[site].member_at(name.start())?, Watch::Values(range)).values;
            values.sort_by_key(|(at, _)| at.start());
            Some(values)
        };
        let values = self.function.values.get_or_insert_with(|| trace().unwrap_or_default());
        let (at, value) = values.get(values.partition_point(|(at, _)| at.start() <= name.start()).checked_sub(1)?)?;
        (*at == name).then_some(value)
    }

    fn suite(&mut self, mut suite: Suite<'a>, in_module: bool) {
        let known = self.function.pointers.len();
        while !suite.is_empty() {
            let group = suite.next_decorated();
            let (mut kind, mut is_module) = (None, false);
            for placed in group.clone() {
                self.editor.statement = placed.line_range();
                self.editor.commented_imports(placed);
                let source = placed.source();
                let Ok(Some(Header::Decorator(expr))) = placed.line().syntax().map(|syntax| &syntax.header) else {
                    continue;
                };
                match self.member(&source, Call::of(source, expr).map_or(expr, |call| call.callee)).as_deref() {
                    Some("T.prim_func" | "T.macro") => kind = Some(Kind::Kernel),
                    Some("R.function" | "R.macro") => kind = Some(Kind::Graph),
                    Some("I.ir_module") => is_module = true,
                    _ => {}
                }
            }
            let Some(last) = group.clone().last() else { break };
            let outer = kind.filter(|kind| *kind != self.function.kind).map(|kind| {
                let function = Function::new(kind, self.dialect_of(last), group.range());
                std::mem::replace(&mut self.function, function)
            });
            group.for_each(|placed| self.line(placed, &suite, in_module, last));
            self.suite(last.body(), is_module);
            if is_module {
                self.reorder_callees(last);
            }
            outer.into_iter().for_each(|outer| self.function = outer);
        }
        self.function.pointers.truncate(known);
    }

    /// A function that was pasted from classic code is classic, whatever the rest of its file is.
    fn dialect_of(&self, def: Placed) -> Dialect {
        let mut is_classic = false;
        def.body().for_each_nested(&mut |line| {
            is_classic |= line.line().starts_with("with") && line.line().text().contains(".block(");
        });
        let file = self.editor.analysis.dialect;
        if is_classic { Dialect { alloc_statement: false, flagged: false, ..file } } else { file }
    }

    /// `last` is the statement that the line is, or is a decorator of. `rest` follows that.
    fn line(&mut self, placed: Placed<'a>, rest: &Suite, in_module: bool, last: Placed) {
        self.editor.statement = placed.line_range();
        let source = placed.source();
        let Ok(syntax) = placed.line().syntax() else {
            if self.function.kind != Kind::Host {
                self.editor.leave(placed.line_range(), "this line is not valid Python");
            }
            return;
        };
        match &syntax.header {
            Some(Header::Decorator(expr)) => {
                self.expr(source, expr, true);
                self.kernel_decorator(source, expr, in_module, last);
            }
            Some(Header::Def(def)) => {
                self.scalar_parameters(source, def);
                for piece in &def.parameters {
                    let parameter = piece.syntax.iter();
                    let parts = parameter.flat_map(|parameter| parameter.annotation.iter().chain(&parameter.default));
                    parts.for_each(|part| self.expr(source.piece(piece), part, true));
                }
                if let Some(piece) = &def.returns {
                    piece.syntax.iter().for_each(|returns| self.expr(source.piece(piece), returns, true));
                }
            }
            Some(Header::For { iterable: expr, .. } | Header::While(expr) | Header::If(expr) | Header::Elif(expr)) => {
                self.expr(source, expr, true);
            }
            Some(Header::With(items)) => {
                items.iter().for_each(|item| self.expr(source, &item.context, true));
                if let (Kind::Kernel, [only]) = (self.function.kind, &items[..]) {
                    self.kernel_scope(placed, only, rest);
                }
            }
            _ => {}
        }
        for statement in &syntax.statements {
            match &statement.kind {
                StatementKind::Import(imports) => self.editor.import(&source, statement.span, imports),
                kind => kind.for_each_expr(&mut |expr, is_target| {
                    self.expr(source, expr, !is_target);
                }),
            }
            match self.function.kind {
                Kind::Kernel => self.kernel_statement(source, statement),
                Kind::Graph => self.graph_statement(source, statement),
                Kind::Host => {}
            }
        }
    }

    /// Converts the parts of an expression and then the whole. `is_value` is false for the base of an index or
    /// attribute.
    fn expr(&mut self, source: Source<'a>, expr: &'a Expr, is_value: bool) {
        match &expr.kind {
            ExprKind::Name | ExprKind::Attribute(_) if self.editor.imported_path(&source, expr) => {
                self.member(&source, expr).into_iter().for_each(|member| self.kernel_member(&source, expr, &member));
            }
            ExprKind::Name => {
                let (name, range) = (source.text(expr.span), source.range(expr.span));
                if is_value && self.pointer(name).is_some() {
                    self.editor.insert(range.end(), ".data");
                }
                if let Some((_, new)) = self.function.renamed.iter().find(|(old, _)| old == name) {
                    self.editor.replace(range, new.as_str());
                }
            }
            ExprKind::Attribute(base) => {
                self.expr(source, base, false);
                self.editor.method(&source, expr);
                self.tensor_property(source, expr, base);
            }
            ExprKind::Subscript(base, index) => {
                self.expr(source, base, false);
                self.expr(source, index, true);
                self.kernel_brackets(source, expr, base, index);
            }
            ExprKind::Str => {
                literal(&source, expr).into_iter().for_each(|text| self.editor.string(&source, expr, text))
            }
            _ => expr.for_each_child(&mut |child| self.expr(source, child, true)),
        }
        if let Some(call) = Call::of(source, expr) {
            match self.member(&source, call.callee) {
                Some(member) if member.starts_with("T.") => self.kernel_call(&call, &member),
                member => self.graph_call(&call, member.as_deref()),
            }
        }
    }
}
