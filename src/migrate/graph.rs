//! Converts Relax.

use indexmap::IndexMap;

use super::editor::{Call, literal};
use super::walk::{Kind, Walk};
use crate::dialect::Dialect;
use crate::frontend::Value;
use crate::ir::relax;
use crate::syntax::ast::{Def, Expr, ExprKind, Header, Span, Statement, StatementKind};
use crate::syntax::{Placed, Source};
use crate::text::{TextRange, find_word, is_word};

/// The kernels of the current module that are called with `tir_vars`: how many outputs and scalars each call has.
pub type Callees<'a> = IndexMap<&'a str, Vec<(usize, usize, TextRange)>>;

/// The items of a tuple or list, or of `R.tuple(...)` or `R.shape([...])`.
fn items<'e>(source: Source<'e>, expr: &'e Expr) -> Option<Vec<&'e Expr>> {
    match &expr.bare().kind {
        ExprKind::Tuple(items) | ExprKind::List(items) => Some(items.iter().collect()),
        ExprKind::Call(callee, arguments) => match (source.token(callee.span.last), &arguments[..]) {
            ("tuple", _) => Some(arguments.iter().map(|argument| &argument.value).collect()),
            ("shape" | "ShapeExpr", [only]) => items(source, &only.value),
            _ => None,
        },
        _ => None,
    }
}

impl<'a> Walk<'a> {
    /// `member` is what it calls under `R`, if it is that.
    pub fn graph_call(&mut self, call: &Call<'a>, member: Option<&str>) {
        let (source, name) = (call.source, call.source.token(call.callee.span.last));
        if name == "load_json" {
            return self.editor.table(call);
        }
        self.editor.target(call);
        if !self.editor.to.ty {
            return;
        }
        for (index, argument) in call.arguments.iter().enumerate() {
            let keyword = call.keyword(argument).unwrap_or("");
            if Dialect::current_keyword(keyword) != keyword {
                let start = call.argument_range(index).start();
                self.editor
                    .replace(TextRange::at(start, crate::text::size(keyword.len())), Dialect::current_keyword(keyword));
            }
            let is_dtype = keyword.ends_with("dtype") || member == Some("R.Tensor");
            if member.is_some() && is_dtype && matches!(literal(&source, &argument.value), Some("void" | "")) {
                self.editor.replace(source.range(argument.value.span), "None");
            }
        }
        match (member, call.arguments) {
            (Some("R.prim_value" | "R.clip"), all) if !self.function.from.ty => {
                all.iter().for_each(|argument| self.narrow_literal(source, &argument.value));
            }
            (Some("R.Prim"), _)
                if call.named("value").is_some()
                    && !self.editor.reshaped.contains(&source.range(call.span).start()) =>
            {
                self.editor.leave(source.range(call.span), "a scalar's type can no longer state its value");
            }
            (Some("R.call_tir" | "R.call_tir_inplace" | "R.call_tir_with_grad"), _) => {
                self.scalar_arguments(call, name)
            }
            _ => {}
        }
    }

    /// A Python float was float32, and is now float64.
    fn narrow_literal(&mut self, source: Source, value: &Expr) {
        let (text, range) = (source.text(value.span), source.range(value.span));
        match self.tir_prefix() {
            _ if text.parse::<i64>().is_ok()
                || !text.contains(|letter: char| letter.is_ascii_digit())
                || text.parse::<f64>().is_err() => {}
            Some(t) => self.editor.wrap(range, &format!("{t}float32("), ")"),
            None => self.editor.leave(range, "this was float32 and is now float64; write `T.float32(...)`"),
        }
    }

    /// `x.shape[0]` and the like, which asked for a tensor's properties at run time.
    pub fn tensor_property(&mut self, source: Source, whole: &Expr, base: &Expr) {
        let name = source.token(whole.span.last);
        let is_property = matches!(name, "byte_offset" | "dtype" | "elem_offset" | "ndim" | "shape" | "strides");
        if is_property
            && self.function.kind == Kind::Graph
            && self.editor.to.strict
            && matches!(self.value(source.range(base.span)), Some(Value::Relax(relax::Expr::Var(_))))
        {
            self.editor.leave(source.range(whole.span), format!("a Relax tensor no longer has the attribute `{name}`"));
        }
    }

    /// Moves `tir_vars` to the end of the arguments.
    fn scalar_arguments(&mut self, call: &Call<'a>, operator: &str) {
        let position = if operator == "call_tir" { 3 } else { usize::MAX };
        let (source, Some(index)) = (call.source, call.find(position, "tir_vars")) else { return };
        let (scalars, range) = (&call.arguments[index].value, call.argument_range(index));
        if matches!(scalars.kind, ExprKind::None) {
            return self.editor.remove_argument(call, index);
        }
        let outputs = match operator {
            "call_tir_inplace" => {
                call.get(2, "inplace_indices").map(|slots| source.text(slots.span).matches("-1").count())
            }
            _ => call
                .get(2, "out_sinfo")
                .or(call.get(2, "out_ty"))
                .map(|out| items(source, out).map_or(1, |all| all.len())),
        };
        let (Some(callee), Some(inputs), Some(scalars), Some(outputs)) =
            (call.get(0, "gvar"), call.get(1, "args"), items(source, scalars), outputs)
        else {
            return self.editor.leave(range, "these scalars must go among the arguments, but they are not written out");
        };
        let given = items(source, inputs).unwrap_or(vec![inputs]);
        let all: Vec<String> = given.iter().chain(&scalars).map(|item| self.editor.converted(&source, item)).collect();
        self.editor.rewrite(
            &source,
            source.range(inputs.span),
            format!("({}{})", all.join(", "), if all.len() == 1 { "," } else { "" }),
        );
        self.editor.remove_argument(call, index);
        self.editor.reshaped.push(range.start());
        self.callees.entry(source.token(callee.span.last)).or_default().push((outputs, scalars.len(), range));
    }

    /// Has each kernel take its scalars before its outputs.
    pub fn reorder_callees(&mut self, class: Placed) {
        for (name, calls) in std::mem::take(&mut self.callees) {
            let (outputs, scalars, range) = calls[0];
            let found = class.body().find_map(|placed| match &placed.line().syntax().ok()?.header {
                Some(Header::Def(def)) if placed.source().token(def.name) == name => Some((placed, def)),
                _ => None,
            });
            let agree = calls.iter().all(|call| (call.0, call.1) == (outputs, scalars));
            match found.and_then(|(placed, def)| {
                Some((placed, &def.parameters[def.parameters.len().checked_sub(outputs + scalars)?..]))
            }) {
                Some((placed, last)) if agree => {
                    self.editor.statement = placed.line_range();
                    let ranges: Vec<TextRange> = last.iter().map(|piece| placed.source().range(piece.span)).collect();
                    let mut texts: Vec<String> =
                        ranges.iter().map(|range| self.editor.converted_range(*range)).collect();
                    texts.rotate_left(outputs);
                    ranges.into_iter().zip(texts).for_each(|(range, text)| self.editor.overwrite(range, text));
                }
                _ => self.editor.leave(range, format!("`{name}` must now take its scalars before its outputs")),
            }
        }
    }

    /// `size: R.Prim(value="n")` becomes `n: R.Prim("int64")`, unless an earlier parameter defines `n`.
    pub fn scalar_parameters(&mut self, source: Source, def: &Def) {
        if self.function.kind != Kind::Graph || !self.editor.to.ty {
            return;
        }
        for piece in &def.parameters {
            let own = source.piece(piece);
            let Some(call) = piece.syntax.as_ref().and_then(|parameter| Call::of(own, parameter.annotation.as_ref()?))
            else {
                continue;
            };
            let size = call.named("value").and_then(|index| literal(&own, &call.arguments[index].value));
            let Some(size) = size.filter(|size| {
                size.chars().all(is_word) && self.member(&own, call.callee).as_deref() == Some("R.Prim")
            }) else {
                continue;
            };
            let earlier = source.text(Span { first: def.name + 1, last: piece.span.first - 1 });
            if find_word(earlier, size).next().is_none() {
                let dtype = call.get(0, "dtype").map_or("\"int64\"", |dtype| own.text(dtype.span));
                self.editor.reshaped.push(own.range(call.span).start());
                self.editor.rewrite(
                    &source,
                    source.range(piece.span),
                    format!("{size}: {}({dtype})", own.text(call.callee.span)),
                );
                self.function.renamed.push((own.token(0).into(), size.into()));
            }
        }
    }

    pub fn graph_statement(&mut self, source: Source, statement: &Statement) {
        let StatementKind::Assign { targets, value } = &statement.kind else { return };
        let ([target], true) = (&targets[..], self.editor.to.ty && !self.function.from.ty) else { return };
        let name = source.text(target.span);
        if self.is_declaration(source, value) && self.function.renamed.iter().any(|(_, size)| size == name) {
            return self.editor.retire(&source, statement.span, &format!("`{name}` is a parameter"));
        }
        // A scalar was put in the place of its name, and is now a binding of its own.
        let names = if let ExprKind::Tuple(names) = &target.kind { &names[..] } else { &targets[..] };
        let values = if names.len() > 1 { items(source, value).unwrap_or_default() } else { vec![value] };
        for (name, value) in names.iter().zip(values) {
            let callee = Call::of(source, value).and_then(|call| self.member(&source, call.callee));
            let is_kept = callee.is_some_and(|member| member.ends_with("meta_var") || member.starts_with("R."));
            if !is_kept
                && !self.is_declaration(source, value)
                && matches!(self.value(source.range(name.span)), Some(Value::Prim(_)))
            {
                match self.tir_prefix().or_else(|| Some(format!("{}.", self.editor.imports.alias("I")?))) {
                    Some(t) => self.editor.wrap(source.range(value.span), &format!("{t}meta_var("), ")"),
                    None => {
                        self.editor.leave(source.range(value.span), "this is now a binding; wrap it in `T.meta_var`")
                    }
                }
            }
        }
    }
}
