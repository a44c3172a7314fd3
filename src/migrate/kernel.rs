//! Converts TensorIR.

use super::editor::{Call, literal};
use super::walk::{Kind, Walk};
use crate::frontend::Value;
use crate::ir::{Buffer, DType, PrimExpr};
use crate::syntax::ast::{Expr, ExprKind, Span, Statement, StatementKind, WithItem};
use crate::syntax::{Placed, Source, Suite};
use crate::text::{TextRange, find_word};

/// Members of `T` whose result an assignment only names.
const DECLARATIONS: &str = "Buffer Bind SizeVar Var alloc_buffer allocate allocate_const bind buffer buffer_decl buffer_var \
    decl_buffer env_thread handle launch_thread match_buffer meta_var sblock_alloc_buffer var iter_var target Range";

/// The `T` of `T.name`, with its dot.
fn prefix<'s>(source: &Source<'s>, path: &Expr) -> &'s str {
    source.text(Span { last: path.span.last.saturating_sub(1).max(path.span.first), ..path.span })
}

impl<'a> Walk<'a> {
    /// The rank of the buffer that a former pointer has become.
    pub fn pointer(&self, name: &str) -> Option<usize> {
        self.function.pointers.iter().rfind(|(known, _)| known == name)?.1
    }

    /// The usual name of `T` in this file, with its dot.
    pub fn tir_prefix(&self) -> Option<String> {
        Some(format!("{}.", self.editor.imports.alias("T")?))
    }

    pub fn kernel_decorator(&mut self, source: Source, expr: &Expr, in_module: bool, def: Placed) {
        let call = Call::of(source, expr);
        if self.member(&source, call.map_or(expr, |call| call.callee)).as_deref() != Some("T.prim_func") {
            return;
        }
        let lacks = |keyword| call.is_none_or(|call| call.named(keyword).is_none());
        let has_symbol = || def.body().any(|line| line.line().text().contains("global_symbol"));
        let flags = [
            ("private=True", self.hides_names && !in_module && lacks("private") && !has_symbol()),
            ("s_tir=True", self.editor.to.flagged && !self.function.from.flagged && lacks("s_tir")),
        ];
        let added = flags.iter().filter(|(_, is_due)| *is_due).map(|(flag, _)| *flag).collect::<Vec<_>>().join(", ");
        match call {
            _ if added.is_empty() => {}
            None => self.editor.insert(source.range(expr.span).end(), format!("({added})")),
            Some(call) => match call.arguments.len().checked_sub(1) {
                Some(last) => self.editor.insert(call.argument_range(last).end(), format!(", {added}")),
                None => self.editor.insert(source.range(Span::of(call.span.last)).start(), added),
            },
        }
    }

    /// A member that only has another name now.
    pub fn kernel_member(&mut self, source: &Source, path: &Expr, member: &str) {
        let (from, to, minor) = (self.function.from, self.editor.to, self.editor.version.minor);
        let Some(name) = member.strip_prefix("T.").filter(|_| path.span.first < path.span.last) else { return };
        let new = match name {
            "block" | "block_attr" => to.tir_member(name),
            "alloc_buffer" if to.alloc_statement && !from.alloc_statement => "sblock_alloc_buffer",
            "ptx_mma" if minor >= 27 => "ptx_legacy.mma",
            "ptx_ldmatrix" if minor >= 27 => "ptx_legacy.ldmatrix",
            _ if name.starts_with("ptx_") && !name.starts_with("ptx_legacy") && to.flagged => {
                return self
                    .editor
                    .leave(source.range(path.span), format!("`{name}` became a member of `ptx` with other arguments"));
            }
            _ => return self.editor.narrow_float(source.range(Span::of(path.span.last)), name),
        };
        if new != name {
            self.editor.rename(source, path, new);
        }
    }

    /// `T.Buffer[...]` and `T.Ptr[...]`.
    pub fn kernel_brackets(&mut self, source: Source, whole: &Expr, base: &Expr, index: &Expr) {
        match self.member(&source, base).as_deref() {
            Some("T.Buffer") => {
                self.editor.replace(source.range(Span::of(base.span.last + 1)), "(");
                self.editor.replace(source.range(Span::of(whole.span.last)), ")");
            }
            Some("T.Ptr") => {
                let parts =
                    if let ExprKind::Tuple(parts) = &index.kind { &parts[..] } else { std::slice::from_ref(index) };
                self.pointer_type(source, whole, base, parts.iter());
            }
            _ => {}
        }
    }

    fn pointer_type<'e>(&mut self, source: Source, whole: &Expr, callee: &Expr, parts: impl Iterator<Item = &'e Expr>) {
        let text = |part: &Expr| match self.member(&source, part) {
            Some(member) => format!("{:?}", member.trim_start_matches("T.")),
            None => self.editor.converted(&source, part),
        };
        let parts: Vec<String> = parts.map(text).collect();
        let text = format!("{}handle({})", prefix(&source, callee), parts.join(", "));
        self.editor.rewrite(&source, source.range(whole.span), text);
    }

    pub fn kernel_call(&mut self, call: &Call, member: &str) {
        let (source, to, whole) = (call.source, self.editor.to, call.source.range(call.span));
        let (name, t) = (member.trim_start_matches("T."), prefix(&source, call.callee));
        match name {
            "var" if let Some(dtype) = call.get(0, "dtype").and_then(|dtype| literal(&source, dtype)) => {
                self.editor.rewrite(&source, whole, format!("{t}{dtype}()"));
            }
            "Ptr" | "buffer_var" => {
                let whole = Expr { kind: ExprKind::Other, span: call.span };
                self.pointer_type(source, &whole, call.callee, call.arguments.iter().map(|argument| &argument.value));
            }
            "Buffer" | "buffer_decl"
                if to.alloc_statement && self.function.kind == Kind::Kernel && call.find(2, "data").is_some() =>
            {
                self.editor.reshaped.push(whole.start());
                self.editor.rename(&source, call.callee, "decl_buffer");
            }
            "target" => self.editor.target(call),
            "buffer_decl" => self.editor.rename(&source, call.callee, "Buffer"),
            "allocate" if to.alloc_statement => self.allocation(call),
            "load" => match (call.get(0, "dtype"), call.get(1, "var"), call.get(2, "index"), call.arguments.len()) {
                (Some(dtype), Some(data), Some(index), 3 | 4) if self.is_unmasked(call) => {
                    let element = self.element(source, data, index, literal(&source, dtype).and_then(DType::parse));
                    self.rewrite_access(call, element);
                }
                _ => self.rewrite_access(call, None),
            },
            "store" => match (call.get(0, "var"), call.get(1, "index"), call.get(2, "value")) {
                (Some(data), Some(index), Some(value))
                    if self.is_unmasked(call) && whole.start() == self.editor.statement.start() =>
                {
                    let (element, value) =
                        (self.element(source, data, index, None), self.editor.converted(&source, value));
                    let value = if value.contains('\n') { format!("({value})") } else { value };
                    self.rewrite_access(call, element.map(|element| format!("{element} = {value}")));
                }
                _ => self.rewrite_access(call, None),
            },
            "let" if let [var, value, body] = call.arguments => {
                let [var, value, body] = [var, value, body].map(|part| self.editor.converted(&source, &part.value));
                self.editor.rewrite(&source, whole, format!("{t}Let({body}, where={{{var}: {value}}})"));
            }
            "allocate_const" | "realize" | "prefetch" if to.alloc_statement => {
                self.editor.leave(whole, format!("`{name}` was removed, and nothing takes its place"));
            }
            _ => {}
        }
        for (index, argument) in call.arguments.iter().enumerate().filter(|_| to.ty) {
            match (call.keyword(argument), source.text(argument.value.span).trim_matches(['"', '\''])) {
                (Some("is_size_var"), _)
                | (Some("buffer_type"), "" | "default")
                | (Some("axis_separators"), "[]" | "None") => {
                    self.editor.reshaped.push(whole.start());
                    self.editor.remove_argument(call, index);
                }
                (Some(keyword @ ("buffer_type" | "axis_separators")), _) => {
                    self.editor.leave(
                        call.argument_range(index),
                        format!("`{keyword}` was removed, and nothing takes its place"),
                    );
                }
                _ => {}
            }
        }
    }

    fn is_unmasked(&self, call: &Call) -> bool {
        call.get(3, "predicate").is_none_or(|mask| matches!(call.source.text(mask.span), "True" | "1"))
    }

    fn rewrite_access(&mut self, call: &Call, text: Option<String>) {
        let whole = call.source.range(call.span);
        self.editor.reshaped.push(whole.start());
        match text {
            Some(text) => self.editor.rewrite(&call.source, whole, text),
            None => self.editor.leave(whole, "only an unmasked access to one element of a compact buffer is converted"),
        }
    }

    /// The element at a flat position of the buffer behind a pointer.
    fn element(&mut self, source: Source, data: &Expr, index: &Expr, dtype: Option<DType>) -> Option<String> {
        let flat = self.editor.converted(&source, index);
        let name = match &data.kind {
            ExprKind::Attribute(base) if source.token(data.span.last) == "data" => base.span,
            _ => data.span,
        };
        if flat.contains("amp(") || self.pointer(source.text(name)).is_some_and(|rank| rank > 1) {
            return None;
        }
        if self.pointer(source.text(name)).is_some() {
            return Some(format!("{}[{flat}]", source.text(name)));
        }
        let Value::Buffer(buffer) = self.value(source.range(name))? else { return None };
        let buffer: Buffer = buffer.clone();
        (buffer.strides.is_empty() && dtype.is_none_or(|dtype| dtype == buffer.dtype)).then_some(())?;
        let site = self.editor.analysis.site_at(source.range(name).start())?;
        let has_constants =
            self.editor.analysis.definitions[site].members.iter().any(|member| member.unit.captures_constants());
        let size = |(axis, size): (usize, &PrimExpr)| match size.as_int() {
            Some(size) if !has_constants => size.to_string(),
            _ => format!("{}.shape[{axis}]", source.text(name)),
        };
        let sizes: Vec<String> = buffer.shape.as_ref()?.iter().enumerate().map(size).collect();
        let is_atom =
            sizes.len() < 2 || matches!(index.kind, ExprKind::Name | ExprKind::Number | ExprKind::Parenthesized(_));
        let flat = if is_atom { flat } else { format!("({flat})") };
        let along = |axis: usize| {
            let quotient = sizes[axis + 1..].iter().fold(flat.clone(), |text, size| format!("{text} // {size}"));
            if axis == 0 { quotient } else { format!("{quotient} % {}", sizes[axis]) }
        };
        let indices: Vec<String> = (0..sizes.len()).map(along).collect();
        Some(format!("{}[{}]", source.text(name), if sizes.is_empty() { "()".into() } else { indices.join(", ") }))
    }

    /// `T.allocate(extents, dtype, scope, condition, annotations)`
    fn allocation(&mut self, call: &Call) {
        if let Some(condition) = call.find(3, "condition") {
            if !matches!(call.source.text(call.arguments[condition].value.span), "True" | "None" | "1") {
                return self.editor.leave(call.source.range(call.span), "an allocation can no longer have a condition");
            }
            self.editor.remove_argument(call, condition);
        }
        self.editor.reshaped.push(call.source.range(call.span).start());
        self.editor.rename(&call.source, call.callee, "alloc_buffer");
        for (index, argument) in call.arguments.iter().enumerate() {
            let start = call.argument_range(index).start();
            match (index, call.keyword(argument)) {
                (_, Some("extents")) => self.editor.replace(TextRange::at(start, 7.into()), "shape"),
                (2, None) => self.editor.insert(start, "scope="),
                (4, None) => self.editor.insert(start, "annotations="),
                _ => {}
            }
        }
    }

    /// Notes what a name stands for from here on.
    fn note_binding(&mut self, source: Source, target: &Expr, value: &Expr) {
        let is_allocation = |call: &Call| self.member(&source, call.callee).as_deref() == Some("T.allocate");
        let allocation = Call::of(source, value).filter(|call| self.editor.to.alloc_statement && is_allocation(call));
        let rank = allocation.map(|call| match call.get(0, "extents").map(|extents| &extents.kind) {
            Some(ExprKind::List(sizes) | ExprKind::Tuple(sizes)) => sizes.len(),
            _ => usize::MAX,
        });
        target.bound_names(&mut |name| {
            // Any other name matters only if it hides a pointer.
            if rank.is_some() || self.pointer(source.token(name)).is_some() {
                self.function.pointers.push((source.token(name).into(), rank));
            }
        });
    }

    /// The forms that were entered with `with`, and now last for the rest of their suite.
    pub fn kernel_scope(&mut self, placed: Placed, item: &WithItem, rest: &Suite) {
        let source = placed.source();
        let Some(call) = Call::of(source, &item.context).filter(|_| self.editor.to.alloc_statement) else { return };
        let (t, target) = (prefix(&source, call.callee), item.target.as_ref().map(|target| source.text(target.span)));
        let text = |expr: Option<&Expr>| expr.map(|expr| self.editor.converted(&source, expr));
        let (name, statement) = match (self.member(&source, call.callee).as_deref(), call.arguments) {
            (Some("T.allocate" | "T.decl_buffer"), _) => (target, text(Some(&item.context))),
            (Some("T.let"), [var, value]) => {
                let [var, value] = [var, value].map(|part| self.editor.converted(&source, &part.value));
                (None, Some(format!("{t}bind({value}, var={var})")))
            }
            (Some("T.LetStmt"), _) => {
                let after_name =
                    self.editor.converted(&source, &item.context).split_off(source.text(call.callee.span).len());
                (target, Some(format!("{t}bind{after_name}")))
            }
            _ => return,
        };
        // Its name would go on hiding the one that later statements mean.
        if placed.body().is_empty() || name.is_some_and(|name| rest.clone().any(|later| mentions(later, name))) {
            return self.editor.leave(
                placed.line_range(),
                "this is no longer a `with`; as a plain statement it needs a name of its own",
            );
        }
        self.editor.reshaped.push(placed.start());
        let statement = name.map_or(String::new(), |name| format!("{name} = ")) + &statement.unwrap_or_default();
        self.editor.rewrite(&source, source.range(source.span()), statement);
        self.editor.dedent(placed);
        item.target.iter().for_each(|target| self.note_binding(source, target, &item.context));
    }

    pub fn kernel_statement(&mut self, source: Source, statement: &Statement) {
        let (whole, binds) = (source.range(statement.span), self.editor.to.flagged && !self.function.from.flagged);
        let t = self.tir_prefix().unwrap_or("T.".into());
        match &statement.kind {
            StatementKind::Expr(expr) => {
                let Some(mut call) = Call::of(source, expr) else { return };
                if self.member(&source, call.callee).as_deref() == Some("T.evaluate") {
                    call = call.get(0, "value").and_then(|inner| Call::of(source, inner)).unwrap_or(call);
                }
                match (self.member(&source, call.callee).as_deref(), call.arguments) {
                    (Some("T.ret"), [value]) if self.editor.to.ty => {
                        let value = self.editor.converted(&source, &value.value);
                        let value = if value.contains('\n') { format!("({value})") } else { value };
                        self.editor.reshaped.push(whole.start());
                        self.editor.rewrite(&source, whole, format!("return {value}"));
                    }
                    // It only described a buffer as it was before flattening.
                    (Some("T.preflattened_buffer"), _) => {
                        let text = source.text(statement.span).split_whitespace().collect::<Vec<_>>().join(" ");
                        self.editor.reshaped.push(whole.start());
                        self.editor.retire(&source, statement.span, &text);
                    }
                    _ => {}
                }
            }
            StatementKind::Assign { targets, value } if let [target] = &targets[..] => {
                match (&target.kind, &value.bare().kind) {
                    (ExprKind::Name, _) if binds && self.is_binding(source, target, value) => {
                        self.editor.insert(source.range(target.span).end(), format!(": {t}let"));
                    }
                    (ExprKind::Tuple(names), ExprKind::Tuple(values)) if binds && names.len() == values.len() => {
                        for (name, value) in names.iter().zip(values) {
                            if matches!(name.kind, ExprKind::Name) && self.is_binding(source, name, value) {
                                self.editor.wrap(source.range(value.span), &format!("{t}bind("), ")");
                            }
                        }
                    }
                    _ => {}
                }
                self.note_binding(source, target, value);
            }
            StatementKind::Annotated { target, annotation, value: Some(value) }
                if matches!(target.kind, ExprKind::Name) =>
            {
                if binds && !source.text(annotation.span).contains(".let") && !self.is_declaration(source, value) {
                    self.editor.wrap(source.range(annotation.span), &format!("{t}let["), "]");
                }
                self.note_binding(source, target, value);
            }
            StatementKind::Augmented { target, operator, value } if binds && matches!(target.kind, ExprKind::Name) => {
                let (name, value) = (source.text(target.span), self.editor.converted(&source, value));
                self.editor.rewrite(&source, whole, format!("{name}: {t}let = {name} {} ({value})", operator.symbol()));
            }
            _ => {}
        }
    }

    pub fn is_declaration(&self, source: Source, value: &Expr) -> bool {
        let Some((call, member)) =
            Call::of(source, value).and_then(|call| Some((call, self.member(&source, call.callee)?)))
        else {
            return false;
        };
        let name = member.trim_start_matches("T.");
        let makes_variable = DType::parse(name).is_some() && call.get(0, "expr").is_none();
        makes_variable || name.starts_with("axis.") || DECLARATIONS.split(' ').any(|known| known == name)
    }

    /// Whether `name = value` makes an immutable variable, and does not just name a Python value.
    fn is_binding(&mut self, source: Source, name: &Expr, value: &Expr) -> bool {
        if self.is_declaration(source, value) {
            return false;
        }
        let range = source.range(name.span);
        match (self.value(range).cloned(), &value.bare().kind) {
            (Some(Value::Prim(_)), _) => true,
            (Some(known), _) if known.unknown().is_none() => false,
            // It stands in a macro or in a branch that is not taken, or its value is unknown.
            (
                _,
                ExprKind::Number
                | ExprKind::Bool(_)
                | ExprKind::Binary(..)
                | ExprKind::Unary(..)
                | ExprKind::Subscript(..),
            ) => true,
            (_, ExprKind::Call(callee, _)) if self.member(&source, callee).is_some() => true,
            (_, ExprKind::Name | ExprKind::Attribute(_) | ExprKind::Call(..) | ExprKind::Conditional(_)) => {
                let name = source.text(name.span);
                self.editor.leave(
                    range,
                    format!(
                        "if `{name}` is a scalar, it is now mutable; write `{name}: T.let = ...` to keep it as it was"
                    ),
                );
                false
            }
            _ => false,
        }
    }
}

fn mentions(statement: Placed, name: &str) -> bool {
    find_word(statement.line().text(), name).next().is_some() || statement.body().any(|inner| mentions(inner, name))
}
