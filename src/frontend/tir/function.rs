//! The signature and the outermost structure of a kernel.

use smol_str::SmolStr;

use super::{Open, OpenKind};
use crate::diagnostic::{Diagnostic, Rule};
use crate::dialect::Evidence;
use crate::frontend::args::{Arg, Args, Place, given};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::statement::{Current, as_def};
use crate::frontend::value::{Builtin, Decorator, DefinitionKind, Eval, Value};
use crate::ir::tir::{Block, Clause, PERSISTENT, Param, PrimFunc, TENSOR_MAP, needs_root};
use crate::ir::{Attr, BufferData, DType, Naming, Origin, PrimExpr, Type, Var, Why};
use crate::kernel::well_formed;
use crate::syntax::ast::{Argument, ArgumentKind, Def, Expr, ExprKind};
use crate::syntax::{Line, Placed};
use crate::text::TextRange;

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("prim_func", |lowerer, args| lowerer.decorator(DefinitionKind::Prim, args)),
    Builtin::new("jit", |lowerer, args| lowerer.decorator(DefinitionKind::Prim, args)),
    Builtin::new("Optional", |lowerer, args| Ok(Value::Meta(lowerer.one(args, "annotation")?.value.clone().into()))),
    Builtin::new("func_attr", func_attr),
    Builtin::new("handle", handle),
    Builtin::new("Ptr", handle),
    Builtin::new("ptr", handle),
    Builtin::new("buffer_var", handle),
    Builtin::new("TensorMap", |lowerer, _| Ok(Value::of_var(&lowerer.declare(pointer(DType::VOID, TENSOR_MAP))))),
];

fn pointer(dtype: DType, scope: &str) -> Type {
    Type::Pointer((dtype, scope.into()).into())
}

fn handle(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let (_, [dtype, scope]) = lowerer.bind_args(args, [], ["dtype", "storage_scope"])?;
    let ty = match given(dtype) {
        Some(Arg { value: Value::Str(name), .. }) if name.to_lowercase().ends_with(TENSOR_MAP) => {
            pointer(DType::VOID, TENSOR_MAP)
        }
        dtype => pointer(
            dtype.map_or(Ok(DType::VOID), |dtype| lowerer.dtype(dtype))?,
            &scope.map_or(Ok("global".into()), |scope| lowerer.string(scope))?,
        ),
    };
    Ok(Value::of_var(&lowerer.declare(ty)))
}

fn func_attr(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let written = lowerer.one(args, "attrs")?;
    let attrs = lowerer.attrs(written)?;
    if lowerer.tir.open.len() > 1 {
        return Err(lowerer.not_at_top(args.callee, "the function"));
    }
    for (key, value) in attrs.0 {
        if key == "global_symbol" && lowerer.tir.is_private {
            lowerer.report(Rule::InvalidSymbol, written.key(&key), "a private function cannot have a `global_symbol`");
        } else if lowerer.is_recent() && lowerer.tir.attrs.value.get(&key).is_some() {
            lowerer.report(
                Rule::Duplicate,
                written.key(&key),
                format!("this function already has the attribute `{key}`"),
            );
        }
        if key.starts_with("tir.") {
            lowerer.evidence |= Evidence::TIR_KEY;
        }
        lowerer.tir.attrs.value.set(key, value);
    }
    lowerer.tir.attrs.origin = lowerer.origin(args.call);
    Ok(Value::None)
}

impl Lowerer<'_> {
    pub fn prim_func(
        &mut self,
        placed: Placed,
        name: SmolStr,
        decorator: Decorator,
        decorator_origin: Origin,
    ) -> PrimFunc {
        let mut function = self.empty_function(decorator);
        self.tir.unflagged = (!function.schedulable).then_some(decorator_origin);
        self.tir.is_private = decorator.private;
        if decorator.persistent {
            self.tir.attrs.value.set(PERSISTENT, Attr::Bool(true));
        }
        let root = Box::new(Block { name: "root".into(), ..Block::default() });
        let Open { kind, mut body } = self.collect(OpenKind::Block(root), |lowerer| match lowerer.begin(placed) {
            Ok(line) => {
                function = as_def(&line).map_or(function.clone(), |def| lowerer.prim_signature(&line, def, decorator));
                lowerer.tir.params = std::mem::take(&mut function.params);
                lowerer.body(&line);
            }
            Err(_) => lowerer.suite(placed.body()),
        });
        if let OpenKind::Block(root) = kind
            && (!root.allocs.is_empty() || function.schedulable && needs_root(&body))
        {
            body = vec![Block { body, ..*root }.at(Origin::none())];
        }
        let body = self.with_final_names(body);
        let (params, attrs) = (std::mem::take(&mut self.tir.params), std::mem::take(&mut self.tir.attrs));
        let function = PrimFunc { name, params, attrs, body, decorator: decorator_origin, ..function };
        self.verify(&function, placed);
        function
    }

    fn verify(&mut self, function: &PrimFunc, def: Placed) {
        let dialect = self.cx.dialect;
        let well_formed = self.cx.check_well_formed && dialect.verifies;
        let is_complete = !self.tir.is_uncertain && self.diagnostics.is_empty();
        let checks = well_formed::Checks {
            loop_vars: well_formed,
            vars: well_formed && is_complete,
            buffers: well_formed && is_complete && dialect.flagged,
        };
        for violation in well_formed::violations(function, checks) {
            let Some(range) = self.locate(violation.origin).or_else(|| self.locate(function.origin)) else { continue };
            let range = mention(def, range, &violation.name).unwrap_or(range);
            let related = violation.related.and_then(|(origin, note)| Some((self.locate(origin)?, note.to_string())));
            self.emit(Diagnostic {
                related: related.into_iter().collect(),
                ..Diagnostic::new(violation.rule, range, violation.message)
            });
        }
    }

    /// Reports what only a function with `s_tir=True` may hold, once.
    pub(super) fn needs_flag(&mut self, at: Place) {
        if let Some(decorator) = self.tir.unflagged.take_if(|_| self.speculative == 0) {
            let message = format!("`{}` needs `s_tir=True` in the function's decorator", at.text());
            let related = self.locate(decorator).map(|range| (range, "add it here".to_string())).into_iter().collect();
            self.emit(Diagnostic { related, ..Diagnostic::new(Rule::NeedsSchedulable, at.range(), message) });
        }
    }

    fn empty_function(&self, decorator: Decorator) -> PrimFunc {
        PrimFunc {
            name: SmolStr::default(),
            params: Vec::new(),
            ret: None,
            attrs: Clause::default(),
            private: decorator.private,
            schedulable: decorator.s_tir || !self.cx.dialect.flagged,
            body: Vec::new(),
            origin: Origin::none(),
            decorator: Origin::none(),
        }
    }

    /// A function with this signature and no body. Its parameters are bound in the current scope.
    pub fn prim_signature(&mut self, line: &Current, def: &Def, decorator: Decorator) -> PrimFunc {
        let mut function =
            PrimFunc { origin: self.origin(line.head().token(def.name)), ..self.empty_function(decorator) };
        self.tir.in_signature = true;
        self.parameters(line, def, |lowerer, name, annotation| {
            annotation.iter().for_each(|annotation| lowerer.quoted_sizes(name.source, annotation, line, def));
            function.params.extend(lowerer.prim_param(name, annotation))
        });
        if let Some((piece, annotation)) =
            def.returns.as_ref().and_then(|piece| Some((piece, self.valid(line, piece)?)))
        {
            let source = line.source.piece(piece);
            let annotation = self.eval(&source, annotation);
            function.ret = (!matches!(annotation.value, Value::None))
                .then(|| self.scalar_type(&annotation).unwrap_or_else(Type::Unknown));
        }
        self.tir.in_signature = false;
        self.targets.clear();
        function
    }

    /// Defines the sizes that the strings in a `T.Buffer` shape name, before any of the annotation is evaluated.
    fn quoted_sizes(&mut self, source: &crate::syntax::Source, annotation: &Expr, line: &Current, def: &Def) {
        let ExprKind::Call(callee, arguments) = &annotation.kind else { return };
        let is_shape = |(index, argument): &(usize, &Argument)| match argument.kind {
            ArgumentKind::Keyword(keyword) => source.token(keyword) == "shape",
            _ => *index == 0 && source.token(callee.span.last) == "Buffer",
        };
        let sizes = match arguments.iter().enumerate().find(is_shape).map(|(_, shape)| shape.value.bare()) {
            Some(Expr { kind: ExprKind::Tuple(sizes) | ExprKind::List(sizes), .. }) => sizes,
            shape => shape.map_or(&[][..], std::slice::from_ref),
        };
        for size in sizes.iter().filter(|size| matches!(size.kind, ExprKind::Str)) {
            self.evidence |= Evidence::TY;
            let code = Line::new(source.text(size.span).trim_matches(['"', '\'']));
            let inner = code.source(0.into());
            for (_, name) in (!inner.is_empty()).then(|| inner.names(inner.span())).into_iter().flatten() {
                if self.scopes.local(name).is_some() {
                    continue;
                }
                // A later parameter of this name is the same variable.
                let dtype = def.parameters.iter().find_map(|piece| {
                    match line.source.piece(piece).words().collect::<Vec<_>>()[..] {
                        [parameter, ":", _, ".", dtype] if parameter == name => DType::parse(dtype),
                        _ => None,
                    }
                });
                if dtype.is_some() || self.lookup(name).is_none() {
                    let var = Var::new(name, Type::Prim(dtype.unwrap_or(DType::INT32)), Naming::Written);
                    self.scopes.bind(name.into(), Value::of_var(&var), source.range(size.span));
                }
            }
        }
    }

    /// Nothing for a parameter of a `@T.jit` function that specializing it removes.
    fn prim_param(&mut self, name: Place, annotation: Option<&Expr>) -> Option<Param> {
        self.targets.clear();
        self.targets.push_back(name.text().into());
        let annotation = annotation.map(|annotation| self.eval(name.source, annotation));
        let value = match annotation.as_ref().map(|annotation| &annotation.value) {
            Some(Value::Member(_, marker)) if marker == "constexpr" => return None,
            Some(Value::Meta(_)) if matches!(self.lookup(name.text()), Some(Value::None)) => return None,
            Some(Value::Meta(optional)) => optional,
            value => value.unwrap_or(&Value::Unknown(Why::Reported)),
        };
        if let Value::Buffer(buffer) = value {
            self.bind(name, value.clone());
            return Some(Param::Buffer { buffer: buffer.clone(), handle: None });
        }
        let ty = self.scalar_type(&Arg::new(value.clone(), name));
        let Ok(ty) = ty else {
            let text = annotation.map(|annotation| ("annotation".into(), Attr::Opaque(self.opaque(annotation.at))));
            let unknown = BufferData::new(name.text(), None, DType::UNKNOWN);
            let buffer = BufferData { naming: Naming::Written, extras: text.into_iter().collect(), ..unknown };
            self.bind(name, Value::Unknown(ty.err().unwrap_or(Why::Host)));
            return Some(Param::Buffer { buffer: buffer.into(), handle: None });
        };
        // An earlier buffer may have named it as a size.
        let var = match self.scopes.local(name.text()).map(|entry| &entry.value) {
            Some(Value::Prim(PrimExpr::Var(size))) => size.clone(),
            _ => Var::new(name.text(), ty, Naming::Written),
        };
        self.bind(name, Value::of_var(&var));
        Some(Param::Scalar(var))
    }

    /// The type that an annotation such as `T.int32` or `T.handle("float32")` names.
    pub(super) fn scalar_type(&mut self, annotation: &Arg) -> Eval<Type> {
        match &annotation.value {
            Value::DType(dtype) => Ok(Type::Prim(*dtype)),
            Value::Type(ty @ (Type::Prim(_) | Type::Pointer(_))) => Ok(ty.clone()),
            Value::Prim(PrimExpr::Var(var)) => Ok(var.ty.clone()),
            Value::Builtin(builtin) if builtin.name == "handle" => Ok(pointer(DType::VOID, "global")),
            Value::Builtin(builtin) if builtin.name == "TensorMap" => Ok(pointer(DType::VOID, TENSOR_MAP)),
            other => Err(other.unknown().unwrap_or(Why::Unmodelled)),
        }
    }
}

/// The first mention of a name within a part of a function's text. An empty part stands for its whole line.
fn mention(def: Placed, within: TextRange, name: &str) -> Option<TextRange> {
    if !def.line_range().contains(within.start()) {
        return mention(def.body().find(|inner| within.start() < inner.end())?, within, name);
    }
    let source = def.source();
    let named = source.names(source.span()).filter(|(_, word)| *word == name);
    named
        .map(|(token, _)| source.range(crate::syntax::ast::Span::of(token)))
        .find(|range| within.is_empty() || within.contains_range(*range))
}
