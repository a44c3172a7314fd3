//! Operators that call something else, and those run for their effect.

use super::record::{Default, Op, Param, ParamKind, operand};
use super::relation::{self, Fit};
use super::{Site, TypeError, Typed};
use crate::diagnostic::Rule;
use crate::ir::Type;
use crate::ir::relax::{Call, Expr};

const FUNC: Param = Param::new("func", ParamKind::Callee);
const ARGS: Param = Param::new("args", ParamKind::Tuple);
const REST: Param = Param::new("args", ParamKind::Rest);
const OUT_TY: Param = Param::new("out_ty", ParamKind::OutType);
const TY_ARGS: Param = Param::new("ty_args", ParamKind::Types);
const FORMAT: Param = operand("format").or(Default::Str(""));

pub const OPS: &[Op] = &[
    Op::new(
        "call_tir",
        "Allocates the result and calls a kernel of the module, which takes the arguments and then the result.",
        &[operand("gvar"), ARGS, OUT_TY, Param::new("tir_vars", ParamKind::Shape).optional()],
        call_tir,
    ),
    Op::new(
        "call_dps_packed",
        "Allocates the result and calls a packed function, which takes the arguments and then the result.",
        &[FUNC, ARGS, OUT_TY],
        declared,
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
        &[operand("condition"), operand("format_args").optional(), FORMAT],
        |_| Ok(Type::void()),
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

fn call_tir(site: Site) -> Typed<Type> {
    let result = declared(site)?;
    match check_kernel(site, &result) {
        Ok(()) | Err(TypeError::Unknown(_)) => Ok(result),
        Err(invalid) => Err(invalid),
    }
}

/// Checks the arguments and the declared result against the kernel's parameters.
fn check_kernel(site: Site, result: &Type) -> Typed<()> {
    let callee = site.ty(0)?;
    let (Expr::Global(global), Type::Func(kernel)) = (site.arg(0)?, &callee) else {
        return Err(site.expected(0, "a function of the module", &callee));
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
    let written = if let [only] = outputs { only.clone() } else { Type::Tuple(outputs.into()) };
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
