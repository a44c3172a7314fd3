//! The statements of a Relax function.

use std::sync::Arc;

use super::Open;
use super::function::placeholder;
use crate::diagnostic::{Diagnostic, Rule};
use crate::frontend::args::{Arg, Place};
use crate::frontend::lowerer::{Lowerer, Mode};
use crate::frontend::statement::Current;
use crate::frontend::tir::Frame;
use crate::frontend::unit::member_name;
use crate::frontend::value::{DefinitionKind, Value};
use crate::ir::relax::{Binding, Block, Expr, Form};
use crate::ir::tir::Clause;
use crate::ir::walk::used_vars;
use crate::ir::{DType, Naming, Origin, PrimExpr, Type, Var, Why};
use crate::ops::relation::{self, Fit};
use crate::print;
use crate::syntax::ast::{self, ExprKind, Header, Statement, StatementKind};
use crate::syntax::{Placed, Source, Suite};

impl Lowerer<'_> {
    /// Lowers the next line of the suite, with what is indented under it and any `else`.
    pub fn relax_line(&mut self, suite: &mut Suite) {
        if suite.peek().is_some_and(|next| next.stmt.is_decorator()) {
            return self.nested_function(suite.next_decorated());
        }
        let Some(placed) = suite.next() else { return };
        if !placed.body().is_empty() || placed.line().starts_with("def") || self.replay(placed).is_none() {
            self.lower_line(placed, suite);
        }
        self.check_block_is_open(placed);
    }

    fn lower_line(&mut self, placed: Placed, suite: &mut Suite) {
        let Ok(line) = self.begin(placed) else {
            self.unreadable(placed);
            while let Some(next) = self.continuation(suite) {
                self.unreadable(next.map_or_else(|broken| broken, |line| line.placed));
            }
            return;
        };
        match &line.syntax.header {
            None if matches!(
                &line.syntax.statements[..],
                [Statement { kind: StatementKind::Assign { .. } | StatementKind::Annotated { .. }, .. }]
            ) =>
            {
                self.record(placed, |lowerer| {
                    lowerer.statements(&line);
                    Vec::new()
                });
            }
            None => self.statements(&line),
            Some(Header::With(items)) => {
                let context = self.eval(&line.source, &items[0].context);
                match &context.value {
                    Value::Frame(frame) if matches!(**frame, Frame::Dataflow) && !self.in_dataflow() => {
                        if let Some(target) = &items[0].target {
                            self.report(
                                Rule::Misplaced,
                                line.head().to(target.span),
                                "a dataflow block has no value to name",
                            );
                        }
                        self.dataflow(&line)
                    }
                    _ => self.unknown_construct(&line),
                }
            }
            Some(Header::If(condition)) => self.conditional(&line, condition, suite),
            Some(Header::Elif(_) | Header::Else) => {
                self.stray_else(&line);
                self.unreadable(placed);
            }
            Some(Header::Def(def)) => {
                self.report(
                    Rule::Misplaced,
                    line.head().token(def.name),
                    "a function inside a Relax function needs `@R.function`",
                );
                self.bind(line.head().token(def.name), Value::Unknown(Why::Reported));
            }
            Some(_) => {
                self.unsupported(line.head(), "a Relax function");
                self.assume_bound(line.head());
                self.unreadable(placed);
            }
        }
    }

    pub(super) fn in_dataflow(&self) -> bool {
        self.relax.open.last().is_some_and(|open| open.in_dataflow)
    }

    /// Checks what stands under a line that cannot be read. Its names stay visible, since its scope is not known.
    pub(super) fn unreadable(&mut self, placed: Placed) {
        self.mark_uncertain();
        if placed.line().opens_suite() {
            let open = self.relax.open.len();
            self.relax.open.push(Open { is_uncertain: true, ..Open::default() });
            self.suite(placed.body());
            self.relax.open.truncate(open);
        }
    }

    /// A valid construct that is not modelled, carried along as one unknown statement.
    fn unknown_construct(&mut self, line: &Current) {
        let origin = self.origin(line.head());
        let mut code = Arc::unwrap_or_clone(self.opaque(line.head()));
        line.placed.body().for_each_nested(&mut |inner| {
            let source = inner.source();
            code.uses.extend(self.opaque(Place { source: &source, span: source.span() }).uses.iter().cloned());
        });
        self.assume_bound(line.head());
        self.doubtful(|lowerer| lowerer.unreadable(line.placed));
        self.emit_binding(
            ("".into(), Naming::Temporary),
            Expr::Opaque(code.into(), Why::Unmodelled),
            None,
            Form::Statement,
            origin,
        );
    }

    fn nested_function(&mut self, group: Suite) {
        let (name, Some(placed)) = (member_name(&group).unwrap_or_default(), group.clone().last()) else { return };
        let decorated = self.decorated(&group);
        self.mode = Mode::Relax;
        let source = placed.source();
        let at = Place { source: &source, span: source.span() }.token(1.min(source.span().last));
        if decorated.is_some_and(|(decorator, ..)| decorator.kind == DefinitionKind::Prim) {
            let why =
                self.report(Rule::Misplaced, at, "a kernel cannot stand in a Relax function; move it to the module");
            return self.bind(at, Value::Unknown(why));
        }
        let Some((decorator, origin, _)) = decorated else {
            self.mark_uncertain();
            if let Ok(line) = self.begin(placed) {
                self.maybe(true, |lowerer| lowerer.unknown_construct(&Current { placed, ..line }));
            }
            return self.bind(at, Value::Unknown(Why::Unmodelled));
        };
        let (function, itself) = self.function(placed, name.clone(), decorator, origin, true);
        let (origin, value) = (function.origin, Expr::Func(function.into()));
        let var = match itself {
            _ if !origin.is_written() => return self.bind(at, Value::Unknown(Why::Reported)),
            Some(var) => {
                self.relax.push(Binding { var: var.clone(), value, form: Form::Plain, origin });
                var
            }
            None => self.emit_binding((name, Naming::Written), value, None, Form::Plain, origin),
        };
        self.bind(at, Value::of_var(&var));
    }

    /// Binds a value whose operands are leaves. The variable has the value's type unless `ty` is given.
    pub(super) fn emit_binding(
        &mut self,
        (name, naming): (smol_str::SmolStr, Naming),
        value: Expr,
        ty: Option<Type>,
        form: Form,
        origin: Origin,
    ) -> Var {
        let var = self.new_var(name, ty.unwrap_or_else(|| value.ty()), naming);
        self.relax.push(Binding { var: var.clone(), value, form, origin });
        var
    }

    /// Gives each nested call a binding of its own.
    fn normalized(&mut self, value: Expr, origin: Origin) -> Expr {
        match value {
            Expr::Tuple(fields) if !fields.iter().all(is_flat) => {
                Expr::tuple(fields.iter().map(|field| self.leaf(field.clone(), origin)))
            }
            Expr::Field(tuple, index) if !is_flat(&tuple) => {
                Expr::Field(self.leaf((*tuple).clone(), origin).into(), index)
            }
            Expr::Call(call)
                if !call.args.iter().all(is_flat)
                    || matches!(&call.callee, crate::ir::relax::Callee::Value(callee) if !is_flat(callee)) =>
            {
                let mut call = Arc::unwrap_or_clone(call);
                if let crate::ir::relax::Callee::Value(callee) = &mut call.callee {
                    *callee = self.leaf(callee.clone(), origin);
                }
                call.args = call.args.into_iter().map(|arg| self.leaf(arg, origin)).collect();
                call.into()
            }
            flat => flat,
        }
    }

    pub(super) fn leaf(&mut self, value: Expr, origin: Origin) -> Expr {
        match self.normalized(value, origin) {
            leaf if leaf.is_leaf() => leaf,
            nested => Expr::Var(self.emit_binding(("".into(), Naming::Temporary), nested, None, Form::Plain, origin)),
        }
    }

    pub fn relax_statement(&mut self, source: &Source, statement: &Statement) {
        let at = Place { source, span: statement.span };
        let origin = self.origin(at);
        match &statement.kind {
            StatementKind::Assign { targets, value } => {
                for extra in targets.iter().skip(1) {
                    let why = self.report(Rule::Misplaced, at.to(extra.span), "a Relax assignment takes one target");
                    extra.bound_names(&mut |name| self.bind(at.token(name), Value::Unknown(why)));
                }
                let value = self.assigned_value(source, &targets[0], value);
                if let (Some(why), false) = (value.value.unknown(), matches!(targets[0].kind, ExprKind::Name)) {
                    let code = Expr::Opaque(self.opaque(at), why);
                    self.emit_binding(("".into(), Naming::Temporary), code, None, Form::Statement, origin);
                    return targets[0].bound_names(&mut |name| self.bind(at.token(name), Value::Unknown(why)));
                }
                self.unpack(source, &targets[0], value, &mut |lowerer, name, share| {
                    lowerer.assign_value(name, &share, None, origin)
                });
            }
            StatementKind::Annotated { target, annotation, value: Some(value) }
                if matches!(target.kind, ExprKind::Name) =>
            {
                self.announce(source, target);
                self.relax.trusted = (!self.cx.check_well_formed).then(|| at.to(value.bare().span).range());
                let (value, ty) = (self.eval(source, value), self.binding_annotation(source, annotation));
                self.assign_value(at.to(target.span), &value, Some((ty, at.to(annotation.span))), origin);
            }
            StatementKind::Expr(expr) => {
                let value = self.eval(source, expr);
                if let Value::Relax(result) = &value.value
                    && !result.ty().is_void()
                    && result.ty().unknown().is_none()
                {
                    self.report(
                        Rule::UnusedValue,
                        at,
                        format!("this is {}, so it must be bound to a name", result.ty().noun()),
                    );
                } else if matches!(value.value, Value::Relax(_)) || value.value.unknown().is_some() {
                    let value = self.relax_value(&value).unwrap_or_else(placeholder);
                    let value = self.normalized(value, origin);
                    self.emit_binding(("".into(), Naming::Temporary), value, None, Form::Statement, origin);
                    if value_is_broken(&self.diagnostics, at) {
                        self.mark_uncertain();
                    }
                }
            }
            StatementKind::Return(Some(value)) => {
                let value = self.eval(source, value);
                let value = self.relax_value(&value).unwrap_or_else(placeholder);
                let value = self.leaf(value, origin);
                let Some(open) = self.relax.open.last_mut() else { return };
                if open.in_dataflow {
                    // Returning from inside a dataflow block makes outputs of what is returned.
                    let (returned, Block { bindings, outputs, .. }) = (used_vars(&value), open.current());
                    for outputs in outputs.iter_mut().filter(|outputs| outputs.value.is_empty()) {
                        outputs.value.extend(
                            bindings.iter().map(|binding| &binding.var).filter(|var| returned.contains(*var)).cloned(),
                        );
                    }
                }
                if open.result.replace(Clause { value, origin }).is_some() {
                    self.report(Rule::Duplicate, at, "a Relax function has one `return`");
                }
            }
            StatementKind::Pass | StatementKind::Global(_) => {}
            _ => {
                self.unsupported(at, "a Relax function");
                self.assume_bound(at);
                self.mark_uncertain();
            }
        }
    }

    /// Evaluates the right side of an assignment, so that each size that it declares gets its own target's name.
    fn assigned_value<'s>(&mut self, source: &'s Source<'s>, target: &ast::Expr, value: &'s ast::Expr) -> Arg<'s> {
        let is_plain = |items: &[ast::Expr]| !items.iter().any(|item| matches!(item.kind, ExprKind::Starred(_)));
        match (&target.bare().kind, &value.bare().kind) {
            (ExprKind::Tuple(targets), ExprKind::Tuple(items)) if targets.len() == items.len() && is_plain(items) => {
                let mut declared = Vec::new();
                let values = Value::tuple(targets.iter().zip(items).map(|(target, item)| {
                    let value = self.assigned_value(source, target, item).value;
                    declared.append(&mut self.declared);
                    value
                }));
                self.declared = declared;
                Arg { expr: Some(value), ..Arg::new(values, Place { source, span: value.span }) }
            }
            _ => {
                self.announce(source, target);
                self.eval(source, value)
            }
        }
    }

    /// Carries out `name = value` or `name: annotation = value`.
    fn assign_value(&mut self, name: Place, value: &Arg, annotation: Option<(Type, Place)>, origin: Origin) {
        let written = (name.text().into(), self.naming());
        let annotated = annotation.as_ref().map(|(ty, _)| ty);
        let expr = match &value.value {
            Value::Meta(inner) => return self.bind(name, (**inner).clone()),
            Value::Prim(PrimExpr::Var(var)) if self.declared.contains(var) => {
                return self.bind(name, value.value.clone());
            }
            Value::Prim(scalar) if scalar.dtype().class == crate::ir::Class::HostInt => {
                Ok(Expr::Opaque(self.opaque(value.at), Why::Host))
            }
            Value::Prim(scalar)
                if !self.cx.dialect.ty && !scalar.dtype().is_unknown() && !value.at.text().contains("prim_value") =>
            {
                return self.bind(name, value.value.clone());
            }
            // TVM prints the sizes of a nested function this way.
            Value::TypeVar(_) => {
                let size = self.new_var(written.0, Type::Prim(DType::INT64), Naming::Generic);
                return self.bind(name, Value::of_var(&size));
            }
            Value::MatchCast(cast) => {
                self.check_annotation(annotation.as_ref(), &cast.1);
                let operand = self.normalized(cast.0.clone(), origin);
                let var = self.emit_binding(written, operand, Some(cast.1.clone()), Form::MatchCast, origin);
                return self.bind(name, Value::of_var(&var));
            }
            Value::Int(_) | Value::Float(_) | Value::Bool(_) => match annotated {
                Some(Type::Prim(dtype)) => self.scalar(value).map(|scalar| Expr::Prim(scalar.cast(*dtype))),
                _ => self.constant(value),
            },
            Value::Relax(_) | Value::Tuple(_) | Value::Prim(_) => self.relax_value(value),
            other if other.unknown().is_some() => self.relax_value(value),
            other => return self.bind(name, other.clone()),
        };
        let expr = expr.unwrap_or_else(placeholder);
        // TVM rebuilds a call whose operands are nested, and forgets its annotation.
        let is_rebuilt =
            expr.as_call().is_some_and(|call| !call.args.iter().all(is_flat) && call.ty.unknown().is_none());
        let mut expr = self.normalized(expr, origin);
        let inferred = expr.ty();
        // Earlier versions kept a last pooling window that starts in the padding, so their sizes may be one more.
        let is_trusted = expr
            .as_call()
            .is_some_and(|call| !self.cx.check_well_formed || !self.cx.dialect.ty && call.attrs.flag("ceil_mode"));
        let fits = is_rebuilt || is_trusted || self.check_annotation(annotation.as_ref(), &inferred);
        // An annotation gives a call its type; a leaf keeps its own.
        let ty = match annotated {
            _ if is_rebuilt => inferred,
            Some(_) if !fits => Type::Unknown(Why::Reported),
            Some(ty) if ty.unknown().is_none() && (matches!(expr, Expr::Call(_)) || inferred.unknown().is_some()) => {
                ty.clone()
            }
            Some(ty @ Type::Opaque(_)) if matches!(expr, Expr::Call(_)) => ty.clone(),
            _ => inferred,
        };
        if let Expr::Call(call) = &mut expr
            && let Some(call) = Arc::get_mut(call)
        {
            call.ty = ty.clone();
        }
        let var = self.emit_binding(
            written,
            expr,
            Some(ty),
            if annotated.is_some() { Form::Annotated } else { Form::Plain },
            origin,
        );
        self.bind(name, Value::of_var(&var));
    }

    /// Reports an annotation that no value of the inferred type can have.
    fn check_annotation(&mut self, annotation: Option<&(Type, Place)>, inferred: &Type) -> bool {
        let Some((annotated, at)) =
            annotation.filter(|(annotated, _)| relation::fit(annotated, inferred) == Fit::Never)
        else {
            return true;
        };
        let (annotated, inferred) = (print::ty(annotated, self.cx.dialect), print::ty(inferred, self.cx.dialect));
        self.emit(Diagnostic::new(
            Rule::AnnotationMismatch,
            at.range(),
            format!("the annotation says {annotated}, but the value is {inferred}"),
        ));
        false
    }
}

fn is_flat(expr: &Expr) -> bool {
    if let Expr::Tuple(fields) = expr { fields.iter().all(is_flat) } else { expr.is_leaf() }
}

pub(super) fn variable(value: &Value) -> Option<&Var> {
    if let Value::Relax(Expr::Var(var)) | Value::Prim(PrimExpr::Var(var)) = value { Some(var) } else { None }
}

/// Whether the last report lies in this statement, which may then be a half-typed `return` or `R.output`.
fn value_is_broken(diagnostics: &[Diagnostic], statement: Place) -> bool {
    diagnostics.last().is_some_and(|last| statement.range().contains_range(last.range))
}
