//! The signature and the outermost structure of a kernel.

use smol_str::SmolStr;

use super::{Open, OpenKind};
use crate::ir::tir::{Block, Clause, Param, PrimFunc, needs_root};
use crate::ir::{BufferData, DType, Naming, Origin, Type, Var, Why};
use crate::lower::args::{Arg, Place};
use crate::lower::lowerer::Lowerer;
use crate::lower::statement::{Current, as_def};
use crate::lower::value::{Builtin, Decorator, DefinitionKind, Eval, Value};
use crate::syntax::Placed;
use crate::syntax::ast::{Def, Expr};

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("prim_func", |lowerer, args| lowerer.decorator(DefinitionKind::Prim, args)),
    Builtin::new("func_attr", |lowerer, args| {
        let attrs = lowerer.one(args, "attrs")?;
        let (attrs, origin) = (lowerer.attrs(attrs)?, lowerer.origin(args.call));
        attrs.0.into_iter().for_each(|(key, value)| lowerer.tir.attrs.value.set(key, value));
        lowerer.tir.attrs.origin = origin;
        Ok(Value::None)
    }),
    Builtin::new("handle", |lowerer, args| {
        let (_, [dtype, scope]) = lowerer.bind_args(args, [], ["dtype", "storage_scope"])?;
        let dtype = crate::lower::args::given(dtype).map_or(Ok(DType::VOID), |dtype| lowerer.dtype(dtype))?;
        let scope = scope.map_or(Ok("global".into()), |scope| lowerer.string(scope))?;
        Ok(Value::of_var(&lowerer.declare(Type::Pointer((dtype, scope).into()))))
    }),
];

impl Lowerer<'_> {
    pub fn prim_func(
        &mut self,
        placed: Placed,
        name: SmolStr,
        decorator: Decorator,
        decorator_origin: Origin,
    ) -> PrimFunc {
        let mut function = self.empty_function(decorator);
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
        let (params, attrs) = (std::mem::take(&mut self.tir.params), std::mem::take(&mut self.tir.attrs));
        PrimFunc { name, params, attrs, body, decorator: decorator_origin, ..function }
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
            function.params.push(lowerer.prim_param(name, annotation))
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

    fn prim_param(&mut self, name: Place, annotation: Option<&Expr>) -> Param {
        self.targets.clear();
        self.targets.push_back(name.text().into());
        let annotation = annotation.map(|annotation| self.eval(name.source, annotation));
        let ty = match &annotation {
            Some(Arg { value: Value::Buffer(buffer), .. }) => {
                self.bind(name, Value::Buffer(buffer.clone()));
                return Param::Buffer { buffer: buffer.clone(), handle: None };
            }
            Some(annotation) => self.scalar_type(annotation),
            None => Err(Why::Reported),
        };
        let Ok(ty) = ty else {
            let buffer = BufferData { naming: Naming::Written, ..BufferData::new(name.text(), None, DType::UNKNOWN) };
            self.bind(name, Value::Unknown(ty.err().unwrap_or(Why::Host)));
            return Param::Buffer { buffer: buffer.into(), handle: None };
        };
        // An earlier buffer may have named it as a size.
        let var = match self.scopes.local(name.text()).map(|entry| &entry.value) {
            Some(Value::Prim(crate::ir::PrimExpr::Var(size))) => size.clone(),
            _ => Var::new(name.text(), ty, Naming::Written),
        };
        self.bind(name, Value::of_var(&var));
        Param::Scalar(var)
    }

    /// The type that an annotation such as `T.int32` or `T.handle("float32")` names.
    pub(super) fn scalar_type(&mut self, annotation: &Arg) -> Eval<Type> {
        match &annotation.value {
            Value::DType(dtype) => Ok(Type::Prim(*dtype)),
            Value::Type(ty @ (Type::Prim(_) | Type::Pointer(_))) => Ok(ty.clone()),
            Value::Prim(crate::ir::PrimExpr::Var(var)) => Ok(var.ty.clone()),
            Value::Builtin(builtin) if builtin.name == "handle" => {
                Ok(Type::Pointer((DType::VOID, "global".into()).into()))
            }
            other => Err(other.unknown().unwrap_or(Why::Unmodelled)),
        }
    }
}
