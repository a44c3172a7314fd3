//! Python functions that become IR by being called on fresh variables: index maps and combiners.

use std::sync::Arc;

use super::args::{Arg, Args, Place, given};
use super::closure::Closure;
use super::lowerer::Lowerer;
use super::value::{Builtin, Eval, Value};
use crate::ir::{Attr, DType, Lambda, Naming, PrimExpr, Type, Var, Why};

pub const BUILTINS: &[Builtin] = &[Builtin::new("index_map", index_map), Builtin::new("comm_reducer", comm_reducer)];

fn index_map(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let ([mapping], [inverse, dtype]) = lowerer.bind_args(args, ["mapping"], ["inverse_index_map", "index_dtype"])?;
    let dtype = dtype.map_or(Ok(DType::INT64), |dtype| lowerer.dtype(dtype))?;
    let mut traced = |function: &Arg| lowerer.index_map(closure(function)?, dtype, function.at);
    let map = traced(mapping)?;
    let inverse = given(inverse).map(traced).transpose()?.map(|inverse| Attr::Lambda(inverse.into()));
    Ok(Value::of_attr(Attr::Lambda(Lambda { inverse, ..map }.into())))
}

fn comm_reducer(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let ([combiner, identity], _) = lowerer.bind_args(args, ["combiner", "identity"], [])?;
    let identity = identity.items().ok_or(Why::Host)?.map(|item| lowerer.scalar(&item)).collect::<Eval<Vec<_>>>()?;
    let dtypes = identity.iter().chain(&identity).map(PrimExpr::dtype);
    let lambda = lowerer.trace(closure(combiner)?, dtypes, combiner.at)?;
    Ok(Value::of_attr(Attr::Lambda(Lambda { identity, ..lambda }.into())))
}

fn closure<'a>(function: &'a Arg) -> Eval<&'a Arc<Closure>> {
    match &function.value {
        Value::Closure(closure) => Ok(closure),
        other => Err(other.unknown().unwrap_or(Why::Unmodelled)),
    }
}

impl Lowerer<'_> {
    pub fn index_map(&mut self, closure: &Arc<Closure>, dtype: DType, at: Place) -> Eval<Lambda> {
        self.trace(closure, std::iter::repeat(dtype), at)
    }

    fn trace(&mut self, closure: &Arc<Closure>, mut dtypes: impl Iterator<Item = DType>, at: Place) -> Eval<Lambda> {
        let param = |name| Some(Var::new(name, Type::Prim(dtypes.next()?), Naming::Written));
        let params: Vec<Var> =
            closure.parameter_names()?.into_iter().map(param).collect::<Option<_>>().ok_or(Why::Unmodelled)?;
        let list = params.iter().map(|param| Arg::new(Value::of_var(param), at)).collect();
        let result =
            self.call(&Value::Closure(closure.clone()), &Args { call: at, callee: at.token(at.span.first), list })?;
        let result = Arg::new(self.frozen(result), at);
        let scalar = |item: &Arg| match item.value {
            Value::Prim(_) | Value::Int(_) if item.value.unknown().is_none() => self.scalar(item),
            _ => Err(item.value.unknown().unwrap_or(Why::Unmodelled)),
        };
        let results = result.spread().iter().map(scalar).collect::<Eval<_>>()?;
        Ok(Lambda { params, results, inverse: None, identity: Vec::new() })
    }
}
