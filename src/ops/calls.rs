//! Operators that call something else, and those run for their effect.

use super::record::{AttrKind, Default, Op, Param, ParamKind, attr, operand, scalar, shape};
use super::relation::{self, Fit};
use super::{Site, TypeError, Typed};
use crate::diagnostic::Rule;
use crate::ir::relax::{Call, Expr};
use crate::ir::{Attr, Type};

const FUNC: Param = Param::new("func", ParamKind::Callee);
const ARGS: Param = Param::new("args", ParamKind::Tuple);
const REST: Param = Param::new("args", ParamKind::Rest);
const OUT_TY: Param = Param::new("out_ty", ParamKind::OutType);
const TY_ARGS: Param = Param::new("ty_args", ParamKind::Types);
const FORMAT: Param = Param::new("format", ParamKind::Format).or(Default::Str(""));
const TIR_VARS: Param = shape("tir_vars").retired();
const INPLACE: Param = attr("inplace_indices", AttrKind::Ints(1));

pub const OPS: &[Op] = &[
    Op::new(
        "call_tir",
        "Allocates the result and calls a kernel of the module, which takes the arguments and then the result.",
        &[operand("gvar"), ARGS, OUT_TY, TIR_VARS],
        call_tir,
    )
    .validated(check_kernel),
    Op::new(
        "call_tir_inplace",
        "Calls a kernel that overwrites the listed arguments to give its results. -1 stands for a new result.",
        &[operand("gvar"), ARGS, INPLACE, OUT_TY, TIR_VARS],
        call_tir,
    )
    .validated(|site| check_overwritten(site, &fields(&site.ty(1)?)).and_then(|()| check_kernel(site))),
    Op::new(
        "call_tir_with_grad",
        "Like `call_tir`, and names the registered function that gives its gradient.",
        &[
            operand("gvar"),
            ARGS,
            OUT_TY,
            attr("te_grad_name", AttrKind::Str),
            attr("te_grad_kwargs", AttrKind::Any).optional(),
            TIR_VARS,
        ],
        call_tir,
    )
    .prepared(drop_empty_grad_kwargs)
    .validated(check_kernel),
    Op::new(
        "call_dps_packed",
        "Allocates the result and calls a packed function, which takes the arguments and then the result.",
        &[FUNC, ARGS, OUT_TY],
        allocated,
    ),
    Op::new(
        "call_packed",
        "Calls a packed function, which may have side effects.",
        &[FUNC, REST, TY_ARGS.optional(), Param::new("attributes", ParamKind::OtherAttrs)],
        declared,
    )
    .impure(),
    Op::new(
        "call_pure_packed",
        "Calls a packed function that the author vouches is pure.",
        &[FUNC, REST, TY_ARGS],
        declared,
    ),
    Op::new(
        "call_inplace_packed",
        "Calls a packed function that overwrites the listed arguments, and that the author vouches is otherwise pure.",
        &[FUNC, REST, INPLACE, TY_ARGS],
        |site| {
            let args: Vec<Type> = site.0.args.iter().skip(1).map(Expr::ty).collect();
            quietly(check_overwritten(site, &args)).and_then(|()| declared(site))
        },
    ),
    Op::new(
        "call_py_func",
        "Calls a Python function of the module by its name.",
        &[operand("py_func_name"), REST, OUT_TY],
        allocated,
    ),
    Op::new(
        "call_builtin_with_ctx",
        "Calls a function of the virtual machine, which receives the machine first.",
        &[FUNC, ARGS, TY_ARGS.optional()],
        |site| if site.0.ty_args.is_empty() { Ok(Type::void()) } else { declared(site) },
    )
    .impure(),
    Op::new(
        "vm.call_tir_dyn",
        "Calls a kernel whose last argument is a shape of sizes.",
        &[operand("func"), ARGS],
        |_| Ok(Type::void()),
    )
    .impure(),
    Op::new("null_value", "A value that stands for nothing.", &[], |_| Ok(Type::Any)),
    Op::new("make_closure", "Binds the last parameters of a function.", &[operand("func"), ARGS], |_| Ok(Type::Any)),
    Op::new(
        "invoke_closure",
        "Calls a closure that may have side effects.",
        &[operand("closure"), ARGS, TY_ARGS],
        declared,
    )
    .impure(),
    Op::new("invoke_pure_closure", "Calls a closure that is pure.", &[operand("closure"), ARGS, TY_ARGS], declared),
    Op::new("print", "Prints values at run time.", &[Param::new("values", ParamKind::Rest), FORMAT], |_| {
        Ok(Type::void())
    })
    .impure(),
    Op::new(
        "assert_op",
        "Stops the program unless a boolean scalar is true.",
        &[scalar("condition"), operand("format_args").optional(), FORMAT],
        assert_op,
    )
    .prepared(drop_empty_format_args)
    .impure(),
];

/// The type that the call spells out.
fn declared(site: Site) -> Typed<Type> {
    Ok(match &site.0.ty_args[..] {
        [] => Type::Any,
        [only] => only.clone(),
        several => Type::Tuple(several.into()),
    })
}

fn drop_empty_format_args(call: &mut Call) -> Typed<()> {
    call.args.retain(|arg| !matches!(arg, Expr::Tuple(fields) if fields.is_empty()));
    Ok(())
}

fn drop_empty_grad_kwargs(call: &mut Call) -> Typed<()> {
    let is_empty =
        |value: &Attr| matches!(value, Attr::None) || matches!(value, Attr::Map(entries) if entries.is_empty());
    call.attrs.0.retain(|(_, value)| !is_empty(value));
    Ok(())
}

/// A check that cannot be made does not hide a type that the call spells out.
fn quietly(checked: Typed<()>) -> Typed<()> {
    checked.or_else(|error| if matches!(error, TypeError::Unknown(_)) { Ok(()) } else { Err(error) })
}

/// The fields of a tuple, or else the type itself.
fn fields(ty: &Type) -> Vec<Type> {
    if let Type::Tuple(fields) = ty { fields.to_vec() } else { vec![ty.clone()] }
}

fn assert_op(site: Site) -> Typed<Type> {
    match site.arg(0)?.ty() {
        Type::Prim(dtype) if dtype.is_bool() => {}
        Type::Tensor(tensor) if tensor.dtype.is_none_or(|dtype| dtype.is_bool()) && tensor.rank().unwrap_or(0) == 0 => {
        }
        other if other.unknown().is_some() => {}
        other => return Err(site.error(Rule::TypeMismatch, "needs a boolean scalar, but this is {}").ty(other).at(0)),
    }
    Ok(Type::void())
}

/// The declared type of a result that the caller allocates, and so must know the shape of.
fn allocated(site: Site) -> Typed<Type> {
    let result = declared(site)?;
    let is_unsized = |ty: &&Type| ty.unknown().is_none() && ty.as_tensor().is_none_or(|tensor| tensor.dims().is_none());
    let outputs = if let Type::Tuple(outputs) = &result { outputs } else { std::slice::from_ref(&result) };
    match outputs.iter().find(is_unsized) {
        Some(output) => Err(site
            .error(Rule::InvalidArgument, "allocates its result, so it needs tensors with shapes, not {}")
            .ty(output.clone())),
        None => Ok(result),
    }
}

fn call_tir(site: Site) -> Typed<Type> {
    match site.arg(0)? {
        Expr::Global(_) => allocated(site),
        other if other.ty().unknown().is_some() => allocated(site),
        Expr::Str(_) => Err(site
            .error(
                Rule::OutdatedSpelling,
                "takes a function of the module; to call one by name, use `R.call_dps_packed`",
            )
            .at(0)),
        other => Err(site.expected(0, "a function of the module", &other.ty())),
    }
}

/// Checks that each result which reuses an argument names a different one, of its own type.
fn check_overwritten(site: Site, args: &[Type]) -> Typed<()> {
    let (indices, results) = (site.ints("inplace_indices")?, declared(site)?);
    let invalid = |text: String| Err(site.error(Rule::InvalidArgument, text));
    if indices.iter().all(|index| *index == -1) {
        return invalid("needs at least one argument to overwrite in `inplace_indices`".into());
    }
    if let Some(why) = results.unknown() {
        return Err(TypeError::Unknown(why));
    }
    let is_kernel = matches!(site.arg(0)?, Expr::Global(_));
    let results = if indices.len() == 1 && !is_kernel { vec![results] } else { fields(&results) };
    if results.len() < indices.len() || is_kernel && results.len() > indices.len() {
        return invalid(format!("has {} `inplace_indices` for {} results", indices.len(), results.len()));
    }
    for (position, (index, result)) in indices.iter().zip(&results).enumerate().filter(|(_, (index, _))| **index != -1)
    {
        let Some(arg) = usize::try_from(*index).ok().and_then(|index| args.get(index)) else {
            return invalid(format!("has no argument {index} to overwrite"));
        };
        if indices[..position].contains(index) {
            return invalid(format!("overwrites argument {index} twice"));
        }
        if relation::fit(result, arg) <= Fit::Vague {
            let text = format!("overwrites argument {index}, which is {{}}, with {{}}");
            return Err(site.error(relation::mismatch_rule(result, arg), text).ty(arg.clone()).ty(result.clone()));
        }
    }
    Ok(())
}

/// Checks the arguments and the declared result against the kernel's parameters.
fn check_kernel(site: Site) -> Typed<()> {
    if matches!((site.arg(1)?, site.arg(1)?.ty()), (Expr::Var(_), Type::Tuple(_))) {
        return Err(site.error(Rule::InvalidArgument, "needs its arguments written out as a tuple").at(1));
    }
    let (callee, result) = (site.ty(0)?, &declared(site)?);
    let (Expr::Global(global), Type::Func(kernel)) = (site.arg(0)?, &callee) else {
        return Ok(());
    };
    let (Some(params), Type::Tuple(args)) = (&kernel.params, site.arg(1)?.ty()) else {
        return Ok(());
    };
    // Up to TVM 0.25, trailing scalars are passed apart, as a shape.
    let trailing = if site.0.args.len() > 2 { site.shape(2)?.rank().unwrap_or(params.len()) } else { 0 };
    let Some((inputs, outputs)) = params[..params.len().saturating_sub(trailing)].split_at_checked(args.len()) else {
        let text =
            format!("passes {} arguments, but `{}` has only {} parameters", args.len(), global.name, params.len());
        return Err(site.error(Rule::BadArguments, text).at(1));
    };
    let mut outputs = outputs.to_vec();
    for (position, index) in site.optional_ints("inplace_indices")?.into_iter().flatten().enumerate() {
        if let Some(input) = usize::try_from(index).ok().and_then(|index| inputs.get(index)) {
            outputs.insert(position.min(outputs.len()), input.clone());
        }
    }
    let written = if let [only] = &outputs[..] { only.clone() } else { Type::Tuple(outputs.into()) };
    let written = relation::instantiate(inputs, &args, &written).map_err(|error| error.at(1))?;
    if relation::fit(&written, result) == Fit::Never {
        let error = site.error(
            relation::mismatch_rule(&written, result),
            format!("declares {{}}, but `{}` writes {{}}", global.name),
        );
        return Err(error.ty(result.clone()).ty(written));
    }
    Ok(())
}
