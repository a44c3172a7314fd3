//! Prints Relax functions and expressions.

use rustc_hash::FxHashMap;
use smol_str::{SmolStr, format_smolstr};

use super::prim::{dtype, opaque};
use super::{Doc, Form, Printer, Row};
use crate::ir::relax::{self, Binding, Block, Call, Callee, Expr, Function, If, Seq};
use crate::ir::walk::{used_vars, uses_var};
use crate::ir::{Attr, DType, Naming, Origin, Symbol, Type, Var};
use crate::ops::{self, AttrKind, ParamKind};

/// The keyword by which `R.call_packed` is told the class of its attributes.
const ATTRS_TYPE: &str = "attrs_type_key";

#[derive(Default)]
pub struct State {
    pub in_module: bool,
    /// The place of each constant in the table, by its address.
    pub(super) table: FxHashMap<usize, usize>,
    /// How many bindings the function has had, outside dataflow blocks and inside. TVM numbers temporaries so.
    counts: [usize; 2],
    /// Nested expressions, waiting to be printed where they are used.
    nested: FxHashMap<Var, Doc>,
    /// The sizes that the enclosing functions define.
    outer_sizes: Vec<Var>,
    has_alias: bool,
}

impl State {
    pub fn start_function(&mut self) {
        self.nested.clear();
    }
}

impl Printer<'_> {
    /// `bound` is the variable that holds it, for a function inside another.
    pub(super) fn function(&mut self, function: &Function, bound: Option<Doc>) -> Vec<Row> {
        self.in_relax = true;
        let outer = (
            std::mem::take(&mut self.prelude),
            std::mem::take(&mut self.relax.counts),
            std::mem::take(&mut self.relax.has_alias),
        );
        let known_sizes = self.relax.outer_sizes.len();
        function.params.iter().for_each(|param| drop(self.define(param)));
        let returned = (!self.style.faithful).then(|| function.ret.clone());
        let mut sizes =
            used_vars(&function.params.iter().map(|param| param.ty.clone()).chain(returned).collect::<Vec<_>>());
        sizes.retain(|size| {
            !self.relax.outer_sizes.contains(size)
                && !function.params.contains(size)
                && matches!(size.ty, Type::Prim(_))
        });
        self.relax.outer_sizes.extend(sizes.iter().cloned());
        let (params, ret) = self.signature(sizes, |printer| {
            let params = Doc::new(
                Form::Parameters,
                function.params.iter().map(|param| Doc::ABSENT.assigned(printer.define(param), printer.ty(&param.ty))),
            );
            let ret = if printer.style.faithful { function.annotated_ret.as_ref() } else { Some(&function.ret) };
            (params, ret.filter(|ret| is_known(ret)).map_or(Doc::ABSENT, |ret| printer.ty(ret)))
        });
        let attrs = self.function_attrs(&function.name, &function.attrs, self.r("func_attr"));
        let sizes = std::mem::take(&mut self.prelude);
        let mut body = self.blocks(&function.body);
        body.push(Doc::new(Form::Return, [self.expr(&function.body.result.value)]).row(function.body.result.origin));
        let body = sizes.into_iter().chain(attrs).chain(std::mem::take(&mut self.prelude)).chain(body).collect();
        (self.prelude, self.relax.counts, self.relax.has_alias) = outer;
        self.relax.outer_sizes.truncate(known_sizes);

        let private = bound.is_none()
            && function.private
            && (self.style.faithful || function.attrs.value.get("global_symbol").is_none());
        let flags = [
            (!function.pure).then(|| self.marked(&function.pure, Doc::bool(false)).named("pure")),
            private.then(|| Doc::bool(true).named("private")),
        ];
        let name = bound.unwrap_or_else(|| self.function_name(&function.name, private, &function.attrs.value));
        vec![
            Doc::new(Form::Decorator, [self.r("function").call_or_bare(flags.into_iter().flatten().collect())])
                .row(function.decorator),
            Doc::new(Form::Def, [name, params, ret]).row(function.origin).over(body),
        ]
    }

    fn blocks(&mut self, seq: &Seq) -> Vec<Row> {
        let mut rows = Vec::new();
        let merges = |one: &Block, next: &Block| !self.style.faithful && one.is_dataflow() && next.is_dataflow();
        for group in seq.blocks.chunk_by(merges).collect::<Vec<_>>() {
            let mut inner = Vec::new();
            for binding in group.iter().flat_map(|block| &block.bindings) {
                let first = inner.len();
                self.binding(binding, group[0].is_dataflow(), &mut inner);
                self.mark_row(binding, inner[first..].iter_mut().find(|row| row.head.form != Form::Decorator));
            }
            let Some(outputs) = &group[0].outputs else {
                rows.extend(inner);
                continue;
            };
            let listed: Vec<&Var> = match self.style.faithful {
                true => outputs.value.iter().collect(),
                false => group
                    .iter()
                    .flat_map(|block| {
                        let is_output = |var: &&Var| block.outputs.iter().any(|outputs| outputs.value.contains(var));
                        block.bindings.iter().map(|binding| &binding.var).filter(is_output)
                    })
                    .collect(),
            };
            if outputs.origin.is_written() || !listed.is_empty() || !self.style.faithful {
                inner.push(
                    self.r("output")
                        .call(listed.into_iter().map(|var| self.define(var)).collect::<Vec<_>>())
                        .row(outputs.origin),
                );
            }
            rows.push(
                self.marked(&group[0], Doc::new(Form::With, [self.r("dataflow").call([]), Doc::ABSENT]))
                    .row(group[0].origin)
                    .over(inner),
            );
        }
        rows
    }

    fn binding(&mut self, binding: &Binding, in_dataflow: bool, rows: &mut Vec<Row>) {
        let Binding { var, value, form, origin } = binding;
        let value = match value {
            Expr::If(branch) => {
                let (target, annotation) = (self.target(var, in_dataflow), self.annotation(binding));
                return self.conditional(Form::If, branch, (&target, &annotation), *origin, rows);
            }
            Expr::Func(function) => {
                let name = self.target(var, in_dataflow);
                // TVM names a function that calls itself before it counts bindings.
                self.relax.counts[usize::from(in_dataflow)] -= usize::from(uses_var(value, |used| used == var));
                let outer = self.type_vars.len();
                let definition = self.scoped(|printer| printer.function(function, Some(name)));
                let mut own = self.type_vars.split_off(outer);
                own.sort();
                let declare = |name: &SmolStr| {
                    Doc::atom("TypeVar").call([Doc::string(name)]).assigned(Doc::atom(name.clone()), Doc::ABSENT)
                };
                return rows.extend(own.iter().map(|name| declare(name).row(Origin::none())).chain(definition));
            }
            _ if *form == relax::Form::MatchCast => {
                let mut new = used_vars(&var.ty);
                new.retain(|size| self.style.faithful && size.naming == Naming::Generated && !self.names.knows(size));
                let declarations = self.declarations(new);
                self.prelude.extend(declarations);
                self.r("match_cast").call([self.expr(value), self.ty(&var.ty)])
            }
            _ => self.expr(value),
        };
        let is_statement = match self.style.faithful || var.ty.unknown().is_some() {
            true => *form == relax::Form::Statement,
            false => var.ty.is_void() && self.style.sugar && *form != relax::Form::MatchCast,
        };
        if is_statement {
            self.relax.counts[usize::from(in_dataflow)] += 1;
            rows.push(value.row(*origin));
        } else if self.style.faithful && var.naming == Naming::Temporary {
            self.relax.nested.insert(var.clone(), value);
        } else {
            let annotation = self.annotation(binding);
            rows.push(value.assigned(self.target(var, in_dataflow), annotation).row(*origin));
        }
    }

    fn target(&mut self, var: &Var, in_dataflow: bool) -> Doc {
        let count = &mut self.relax.counts[usize::from(in_dataflow)];
        let stem = if in_dataflow { "lv" } else { "gv" };
        let hint = match std::mem::replace(count, *count + 1) {
            _ if !var.name.is_empty() => var.name.clone(),
            0 => stem.into(),
            number => format_smolstr!("{stem}{number}"),
        };
        let name = self.name(Symbol::Var(var.clone()), &hint, var.naming);
        self.marked(var, name)
    }

    fn annotation(&mut self, binding: &Binding) -> Doc {
        let spells_type = |call: &Call| {
            matches!(call.op_name(), Some("call_tir" | "call_dps_packed"))
                && crate::ir::equal::same(&call.ty_args[..], std::slice::from_ref(&binding.var.ty))
        };
        let is_shown = match self.style.faithful {
            true => binding.form == relax::Form::Annotated,
            false => !binding.value.as_call().is_some_and(spells_type),
        };
        if is_shown && is_known(&binding.var.ty) { self.ty(&binding.var.ty) } else { Doc::ABSENT }
    }

    fn conditional(&mut self, form: Form, branch: &If, target: (&Doc, &Doc), origin: Origin, rows: &mut Vec<Row>) {
        rows.push(Doc::new(form, [self.expr(&branch.condition)]).row(origin).over(self.arm(
            &branch.then,
            "then",
            target,
        )));
        let otherwise = &branch.otherwise;
        match otherwise.value.bindings().next_back() {
            Some(Binding { value: Expr::If(next), origin, .. })
                if self.style.faithful
                    && origin.shares_line(otherwise.origin)
                    && otherwise
                        .value
                        .bindings()
                        .rev()
                        .skip(1)
                        .all(|nested| nested.var.naming == Naming::Temporary) =>
            {
                // Whatever comes before it is the nested part of its condition.
                let before = otherwise.value.bindings().count() - 1;
                otherwise.value.bindings().take(before).for_each(|binding| self.binding(binding, false, rows));
                self.conditional(Form::Elif, next, target, *origin, rows);
            }
            _ => rows.push(Doc::new(Form::Else, []).row(otherwise.origin).over(self.arm(
                &otherwise.value,
                "else",
                target,
            ))),
        }
    }

    /// One arm of an `if`, which ends by binding the name of the whole.
    fn arm(&mut self, seq: &Seq, suffix: &str, (target, annotation): (&Doc, &Doc)) -> Vec<Row> {
        self.scoped(|printer| {
            let last = seq.bindings().next_back().filter(|last| Some(&last.var) == seq.result.value.as_var());
            if let Some(Binding { value: Expr::If(inner), origin, .. }) = last.filter(|_| printer.style.faithful) {
                let mut earlier = seq.clone();
                earlier.blocks.last_mut().and_then(|block| block.bindings.pop());
                let mut rows = printer.blocks(&earlier);
                printer.conditional(Form::If, inner, (target, annotation), *origin, &mut rows);
                return rows;
            }
            // An arm that ends in a dataflow block binds the name as that block's output.
            let ends_in_dataflow = seq.blocks.last().is_some_and(Block::is_dataflow);
            if let Some(Binding { var, .. }) =
                last.filter(|last| ends_in_dataflow && last.origin.shares_line(seq.result.origin))
            {
                if !printer.style.faithful {
                    printer.name(Symbol::Var(var.clone()), &format!("{}_{suffix}", var.name), var.naming);
                } else if printer.define(var) == *target {
                    return printer.blocks(seq);
                }
            }
            let mut rows = printer.blocks(seq);
            rows.push(
                printer.expr(&seq.result.value).assigned(target.clone(), annotation.clone()).row(seq.result.origin),
            );
            rows
        })
    }

    pub(super) fn global(&mut self, name: &str) -> Doc {
        if !self.in_relax || self.style.faithful {
            return Doc::atom(format_smolstr!("{}.{name}", self.module));
        }
        if !std::mem::replace(&mut self.relax.has_alias, true) {
            self.prelude
                .push(Doc::atom(self.module.clone()).assigned(Doc::atom("cls"), Doc::ABSENT).row(Origin::none()));
        }
        Doc::atom(format_smolstr!("cls.{name}"))
    }

    fn exprs(&mut self, exprs: &[Expr]) -> Vec<Doc> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    fn expr(&mut self, expr: &Expr) -> Doc {
        let doc = self.unmarked_expr(expr);
        self.marked(expr, doc)
    }

    fn unmarked_expr(&mut self, expr: &Expr) -> Doc {
        match expr {
            Expr::Var(var) if var.ty.is_void() && !self.style.faithful => self.r("tuple").call([]),
            Expr::Var(var) => self.relax.nested.get(var).cloned().unwrap_or_else(|| self.define(var)),
            Expr::Global(global) => self.global(&global.name),
            Expr::Extern(name) => self.r("ExternFunc").call([Doc::string(name)]),
            Expr::Const(constant) => self.constant(constant),
            Expr::Shape(dims) => self.r("shape").call([Doc::new(Form::List, self.prims(dims))]),
            Expr::Prim(value) if self.style.faithful || !self.style.dialect.ty => {
                self.r("prim_value").call([self.prim(value)])
            }
            Expr::Prim(value) => self.prim(value),
            Expr::Str(text) => self.r("str").call([Doc::string(text)]),
            Expr::DType(value) => self.r("dtype").call([dtype(*value)]),
            Expr::Tuple(fields) if fields.is_empty() => self.r("tuple").call([]),
            Expr::Tuple(fields) => Doc::new(Form::Tuple, self.exprs(fields)),
            // Python would pick the field itself, and `R.TupleGetItem` takes no Python tuple.
            Expr::Field(tuple, index) if let (Expr::Tuple(fields), true) = (&**tuple, self.style.faithful) => {
                self.r("TupleGetItem").call([self.r("tuple").call(self.exprs(fields)), Doc::int(*index as i64)])
            }
            Expr::Field(tuple, index) => self.expr(tuple).index([Doc::int(*index as i64)]),
            Expr::Call(call) => match &call.callee {
                Callee::Op(name) => self.op_call(name, call),
                Callee::Value(function) => self.expr(function).call(self.exprs(&call.args)),
            },
            Expr::Opaque(code, _) => opaque(code),
            // Normal form binds these, and `binding` prints them.
            Expr::If(_) | Expr::Func(_) => Doc::atom("?"),
        }
    }

    fn op_call(&mut self, name: &SmolStr, call: &Call) -> Doc {
        let params = ops::lookup(name).map_or(&[][..], |op| op.params);
        let operands: Vec<_> = params.iter().filter(|param| param.is_operand()).collect();
        let (format, positional) = match (operands.last(), call.args.split_last()) {
            (Some(param), Some((format, rest))) if param.kind == ParamKind::Format => (Some(format), rest),
            _ => (None, &call.args[..]),
        };
        let mut args = Vec::new();
        let mut late = Vec::new();
        for (index, arg) in positional.iter().enumerate() {
            match (arg, operands.get(index)) {
                (Expr::Extern(symbol), _) if index == 0 => args.push(self.marked(arg, Doc::string(symbol))),
                (_, Some(param)) if param.is_retired => late.push(self.expr(arg).named(param.name)),
                _ => args.push(self.expr(arg)),
            }
        }
        if !self.style.faithful {
            as_tvm_stores(name, &mut args);
        }
        args.extend(format.map(|format| self.expr(format).named("format")));
        let dialect = self.style.dialect;
        let has = |kind| params.iter().any(|param| param.kind == kind);
        let spells_result = has(ParamKind::OutType) && (self.style.faithful || name != "call_py_func");
        if spells_result {
            args.extend(call.ty_args.first().map(|out| {
                match out {
                    Type::Tuple(fields) => Doc::new(Form::List, self.types(fields)),
                    _ => self.ty(out),
                }
                .named(dialect.relax_word("out_ty"))
            }));
        }
        let mut attrs: Vec<_> = call.attrs.0.iter().collect();
        if has(ParamKind::OtherAttrs)
            && !self.style.faithful
            && !attrs.is_empty()
            && call.attrs.get(ATTRS_TYPE).is_none()
        {
            args.push(Doc::string("ir.DictAttrs").named(ATTRS_TYPE));
            attrs = call.attrs.sorted();
        }
        let mut is_positional = false;
        for (key, value) in attrs {
            let kind = params.iter().find(|param| param.name == key).map(|param| param.kind);
            let value = match (kind, value) {
                (Some(ParamKind::Attr(AttrKind::DType)), Attr::None) if !dialect.ty => dtype(DType::VOID),
                (Some(ParamKind::Attr(AttrKind::Device)), Attr::Map(fields)) => {
                    is_positional = true;
                    let fields: Vec<_> = fields.0.iter().map(|(key, value)| self.attr(value).named(key)).collect();
                    self.r("device").call(fields)
                }
                _ => self.attr(value),
            };
            args.push(if is_positional { value } else { value.named(key) });
        }
        if !spells_result && !call.ty_args.is_empty() {
            args.push(Doc::new(Form::Tuple, self.types(&call.ty_args)).named(dialect.relax_word("ty_args")));
        }
        self.marked(name, self.r(name)).call(args.into_iter().chain(late))
    }
}

/// Rearranges the operands of the few calls that TVM prints in a form which it cannot read back.
fn as_tvm_stores(operator: &str, operands: &mut Vec<Doc>) {
    match (operator, operands.len()) {
        ("nn.attention_var_len", 7) => operands.swap(4, 5),
        ("call_py_func", 1..) => {
            let values = Doc::new(Form::Tuple, operands.split_off(1));
            operands.push(values);
        }
        ("assert_op", 2) if operands[1].form == Form::Tuple => {
            let values = operands.remove(1).parts;
            operands.extend(values);
        }
        _ => {}
    }
}

/// Whether a type can be written out in full.
fn is_known(ty: &Type) -> bool {
    match ty {
        Type::Unknown(_) => false,
        Type::Tuple(fields) => fields.iter().all(is_known),
        Type::Func(function) => function.params.iter().flatten().chain([&function.ret]).all(is_known),
        _ => true,
    }
}
