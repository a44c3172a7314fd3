//! The functions and objects of TVM's Python library that code around kernels computes with.

use super::args::{Arg, Args};
use super::lowerer::Lowerer;
use super::namespace::Namespace;
use super::python::as_float;
use super::tir;
use super::value::{Eval, Value};
use crate::ir::{BinOp, Class, DType, Naming, PrimExpr, Type, Var, Why};

/// Whether a function that is not followed is known to leave the lists and dicts that it is given as they are.
pub fn only_reads_arguments(path: &str) -> bool {
    const PACKAGES: [&str; 13] = [
        "json", "logging", "metadata", "numpy", "os", "pytest", "re", "time", "torch", "tvm", "tvm_ffi", "typing",
        "warnings",
    ];
    PACKAGES.contains(&path.split('.').next().unwrap_or(path)) && !path.ends_with("shuffle")
}

/// An attribute of `tvm.DataType`, which is also the string that names it.
pub fn dtype_attribute(dtype: DType, name: &str) -> Option<Value> {
    let lanes = i64::from(dtype.lanes);
    Some(match name {
        "bits" => Value::Int(dtype.bits.into()),
        "lanes" if lanes > 0 => Value::Int(lanes),
        "itemsize" if lanes > 0 => Value::Int((i64::from(dtype.bits) * lanes + 7) / 8),
        "type_code" => type_code(match dtype.class {
            Class::Int => "INT",
            Class::UInt => "UINT",
            Class::Float => "FLOAT",
            Class::BFloat => "BFLOAT",
            _ => return None,
        })?,
        _ => return None,
    })
}

/// A member of `tvm.DataTypeCode`.
pub fn type_code(name: &str) -> Option<Value> {
    ["INT", "UINT", "FLOAT", "HANDLE", "BFLOAT"]
        .iter()
        .position(|known| *known == name)
        .map(|code| Value::Int(code as i64))
}

/// The name of something in `tvm.tirx`, by any of the paths that lead to it.
fn tirx_name(path: &str) -> Option<&str> {
    match path.rsplit_once('.')? {
        ("tvm.tir" | "tvm.tirx" | "tvm.tir.op" | "tvm.tirx.op" | "tvm.tir.expr" | "tvm.tirx.expr", name) => Some(name),
        ("tvm.te", name @ ("var" | "size_var" | "const"))
        | ("tvm.runtime", name @ "const")
        | ("tvm.ir", name @ "Var") => Some(name),
        _ => None,
    }
}

impl Lowerer<'_> {
    /// A call to something imported that is not followed.
    pub fn path_call(&mut self, path: &str, args: &Args) -> Eval<Value> {
        if let Some(class) = tirx_name(path).filter(|name| tir::STATEMENT_NODES.contains(name) && self.is_lowering()) {
            return tir::statement_node(class, args);
        }
        if let Some(name) = tirx_name(path) {
            if let ("const" | "Var", Some(dtype @ Arg { value: Value::Str(_), .. })) = (name, args.positional().get(1))
            {
                self.dtype(dtype)?;
            }
            // These differ a little from their namesakes under `T`, so nothing is held against them.
            return self.maybe(true, |lowerer| lowerer.node_call(name, args));
        }
        match (path.rsplit_once('.'), args.positional()) {
            (Some(("tvm.target" | "tvm.target.target", "Target")), _) => {
                self.maybe(true, |lowerer| lowerer.target(args))
            }
            (Some(("tvm" | "tvm.runtime", "DataType")) | Some(("tvm_ffi", "dtype")), [name]) => {
                Some(name.value.clone())
                    .filter(|name| name.as_str().is_some_and(|name| DType::parse(&name).is_some()))
                    .ok_or(Why::Host)
            }
            // Only older releases make a node of a number, and it behaves as the number does.
            (Some(("tvm.runtime", "convert")), [only]) if matches!(only.value, Value::Int(_) | Value::Prim(_)) => {
                Ok(only.value.clone())
            }
            (Some(("tvm.ir" | "tvm.ir.type", "PrimType")), [dtype]) if args.keywords().is_empty() => {
                let dtype = self.maybe(true, |lowerer| lowerer.dtype(dtype))?;
                if dtype == DType::HANDLE { Err(Why::Unmodelled) } else { Ok(Value::Type(Type::Prim(dtype))) }
            }
            (Some(("tvm.ir" | "tvm.ir.type", "PointerType")), _) => self.pointer_type(args),
            (Some(("tvm.tirx.layout.Axis", "get")), [name]) => {
                name.value.as_str().and_then(|name| tir::axis_value(&name)).ok_or(Why::Host)
            }
            (Some(("tvm_ffi", "get_global_func")), [name])
                if name.value.as_str().is_some_and(|name| name == tir::PTX_TYPE_NUMBER.name) =>
            {
                Ok(Value::Builtin(&tir::PTX_TYPE_NUMBER))
            }
            (Some(("tvm.testing", "parameter")), _) => parameter(args),
            (Some(("pytest", "param")), values) if args.keyword("marks").is_none() => {
                Ok(Value::Fixture(Value::tuple(values.iter().map(|arg| arg.value.clone())).into()))
            }
            _ => self.relax_library_call(path, args),
        }
    }

    fn pointer_type(&mut self, args: &Args) -> Eval<Value> {
        let ([element], [scope]) = self.bind_args(args, ["element_type"], ["storage_scope"])?;
        let scope = scope.map(|scope| self.string(scope)).transpose()?.filter(|scope| !scope.is_empty());
        let Value::Type(Type::Prim(dtype)) = element.value else { return Err(Why::Host) };
        Ok(Value::Type(Type::Pointer((dtype, scope.unwrap_or("global".into())).into())))
    }

    /// A function of `tvm.tirx` that builds an expression.
    fn node_call(&mut self, name: &str, args: &Args) -> Eval<Value> {
        const SAME_UNDER_T: &str = "Add And Broadcast Cast Div EQ FloatImm FloorDiv FloorMod GE GT IntImm LE LT Max Min \
            Mod Mul NE Not Or Ramp Select Shuffle Sub abs ceildiv floordiv floormod if_then_else infinity isfinite isinf \
            max_value min_value truncdiv truncmod";
        let name = match name {
            "power" => "pow",
            "indexdiv" => "floordiv",
            "indexmod" => "floormod",
            other => other,
        };
        match name {
            "const" => {
                let ([value], [dtype]) = self.bind_args(args, ["value"], ["dtype"])?;
                as_float(&value.value).ok_or(Why::Host)?;
                let dtype = match (dtype, &value.value) {
                    (Some(dtype), _) => self.dtype(dtype)?,
                    (None, _) => return self.scalar(value).map(Value::Prim),
                };
                self.convert(value, dtype, args.call)
            }
            "Var" | "var" | "SizeVar" | "size_var" => {
                let ([name], [dtype, ty]) = self.bind_args(args, ["name"], ["dtype", "ty"])?;
                if let Some(Value::Type(pointer @ Type::Pointer(_))) = dtype.or(ty).map(|ty| &ty.value) {
                    return Ok(Value::of_var(&Var::new(self.string(name)?, pointer.clone(), Naming::Generated)));
                }
                let dtype = dtype.or(ty).map_or(Ok(DType::INT32), |dtype| self.dtype(dtype))?;
                let ty = Some(Type::Prim(dtype)).filter(|_| dtype != DType::HANDLE).ok_or(Why::Unmodelled)?;
                // On the right of an assignment in a definition, it declares a variable as `T.int32()` does.
                if !self.in_python() && !self.targets.is_empty() {
                    return Ok(self.declare_size(dtype));
                }
                Ok(Value::of_var(&Var::new(self.string(name)?, ty, Naming::Generated)))
            }
            "get_vscale_expr" => {
                let ([dtype], [bits]) = self.bind_args(args, ["dtype"], ["min_size"])?;
                let bits = bits.map_or(Ok(128), |bits| self.int(bits))?;
                let lanes = bits.checked_div(self.dtype(dtype)?.bits.into()).ok_or(Why::Host)?;
                Ok(Value::Prim(PrimExpr::literal(lanes) * PrimExpr::intrinsic("vscale", [], DType::INT32)))
            }
            "Let" => {
                let ([var, value, body], _) = self.bind_args(args, ["var", "value", "body"], ["span"])?;
                let binding = Arg::new(Value::Dict([(var.value.clone(), value.value.clone())].into()), var.at);
                let list = [Arg::new(body.value.clone(), body.at), binding].into_iter().collect();
                self.call(&Namespace::TIR.member("Let").ok_or(Why::Host)?, &Args { list, ..*args })
            }
            "all" => self.combine_all(BinOp::And, args),
            "any" => self.combine_all(BinOp::Or, args),
            // With keywords, these are reductions over an axis.
            "max" | "min" if !args.keywords().is_empty() => Err(Why::Host),
            "max" => self.combine_all(BinOp::Max, args),
            "min" => self.combine_all(BinOp::Min, args),
            _ if SAME_UNDER_T.split(' ').any(|known| known == name)
                || crate::ops::intrinsics::lookup(name).is_some() =>
            {
                self.call(&Namespace::TIR.member(name).ok_or(Why::Host)?, args)
            }
            _ => Err(Why::Host),
        }
    }

    /// An operator over any number of arguments, from left to right.
    fn combine_all(&mut self, op: BinOp, args: &Args) -> Eval<Value> {
        let (first, rest) = args.positional().split_first().ok_or(Why::Host)?;
        let mut result = Value::Prim(self.scalar(first)?);
        for next in rest {
            let left = self.scalar(&Arg::new(result, args.call))?;
            let right = self.scalar(next)?;
            result = self.combine(op, left, right, args.call)?;
        }
        Ok(result)
    }

    /// `receiver.name(arguments)`, for an object of TVM's.
    pub fn tvm_method(&mut self, receiver: &Value, name: &str, args: &Args) -> Eval<Value> {
        match (receiver, name, &args.list[..]) {
            (Value::Buffer(buffer), ..) => self.buffer_method(buffer, name, args),
            (Value::Attr(_), ..) if let Some(layout) = tir::as_layout(receiver) => {
                tir::layout_method(&layout, name, args).ok_or(Why::Unmodelled)
            }
            (Value::Builtin(_), "from_iters", _) => tir::layout_from_iters(args).ok_or(Why::Unmodelled),
            (Value::Definition(made), ..) => self.definition_method(made, name, args),
            (Value::Prim(value), "astype", [dtype]) => Ok(Value::Prim(value.clone().cast(self.dtype(dtype)?))),
            (Value::Bound(_), "get", [key, default @ ..]) => {
                let found = self.target_attribute(receiver, &key.value)?;
                Ok(found.unwrap_or_else(|| default.first().map_or(Value::None, |default| default.value.clone())))
            }
            _ => Err(Why::Unmodelled),
        }
    }

    /// Whether a value is an instance of one of TVM's classes, where that is certain.
    pub fn is_tvm_instance(&mut self, value: &Value, class: &str) -> Option<bool> {
        let name = class.strip_prefix("tvm.")?.rsplit('.').next()?;
        match (value, name) {
            _ if value.unknown().is_some() => None,
            (Value::Prim(scalar), _) if scalar.has_unknown_part() => None,
            (Value::Prim(_), "PrimExpr") | (Value::Buffer(_), "Buffer") => Some(true),
            (Value::Prim(scalar), "Var") => Some(scalar.as_var().is_some()),
            (Value::Prim(scalar), "IntImm") => Some(matches!(scalar, PrimExpr::Int(..))),
            (Value::Prim(scalar), "FloatImm") => Some(matches!(scalar, PrimExpr::Float(..))),
            (Value::Attr(_), "Target") => self.target_kind(value).map(|_| true),
            (_, "PrimExpr" | "Expr" | "Var" | "IntImm" | "FloatImm" | "Buffer" | "Target") => {
                value.is_scalar().then_some(false)
            }
            _ => None,
        }
    }

    /// What host code keeps of a result of TVM's. A buffer or a frame means nothing outside its own function.
    pub fn portable(&mut self, value: Value, args: &Args) -> Eval<Value> {
        let is_portable = match &value {
            _ if self.is_lowering() || args.list.iter().any(|arg| matches!(arg.value, Value::Buffer(_))) => true,
            Value::Prim(scalar) => !scalar.has_unknown_part(),
            Value::Type(ty) => !crate::ir::walk::uses_var(ty, |_| true) && ty.unknown().is_none(),
            Value::Relax(value) => matches!(value, crate::ir::relax::Expr::Const(_)),
            Value::Buffer(_) | Value::Region(..) | Value::Frame(_) | Value::MatchCast(_) | Value::Meta(_) => false,
            _ => true,
        };
        if is_portable { Ok(value) } else { Err(Why::Host) }
    }
}

/// `tvm.testing.parameter`, by the values that it gives to tests.
fn parameter(args: &Args) -> Eval<Value> {
    let choices = match args.keyword("by_dict") {
        Some(Value::Dict(entries)) => Value::tuple(entries.iter().map(|(_, choice)| choice.clone())),
        Some(_) => return Err(Why::Host),
        None => Value::tuple(args.positional().iter().map(|arg| arg.value.clone())),
    };
    Ok(Value::Fixture(choices.into()))
}
