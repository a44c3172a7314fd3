//! Calls to tile primitives. In the IR each has its operands in order, and then its settings by keyword.

use crate::diagnostic::Rule;
use crate::frontend::args::{Arg, Args};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Eval, Value};
use crate::ir::tir::Region;
use crate::ir::{Attr, DType, PrimExpr, Why, equal};
use crate::ops::tile::{self, Primitive};

fn squeezed_shape(operand: &PrimExpr) -> Option<Vec<i64>> {
    let Attr::Region(region) = operand.as_object()? else { return None };
    tile::squeezed_shape(region)
}

fn is_none(operand: &PrimExpr) -> bool {
    matches!(operand.as_object(), Some(Attr::None))
}

impl Lowerer<'_> {
    pub(super) fn tile_call(&mut self, name: &str, primitive: &Primitive, args: &Args) -> Eval<Value> {
        let operands = self.checked_against_tables(|lowerer| lowerer.tile_operands(primitive, args));
        let call = operands.map(|operands| PrimExpr::intrinsic(name, operands, DType::UNKNOWN));
        self.built_or_carried(call, name, args)
    }

    fn tile_operands(&mut self, primitive: &Primitive, args: &Args) -> Eval<Vec<PrimExpr>> {
        let parameters = primitive.parameters();
        // The operands of some are not modelled, and the settings may also be given by position.
        if primitive.regions == 0 || args.positional().len() > parameters.len() {
            return Err(Why::Unmodelled);
        }
        // TVM prints the flags of `gemm_async` in the places of absent scale factors, and cannot read that.
        if primitive.name == "gemm_async" && matches!(args.get(3, ""), Some(Value::Bool(_) | Value::Prim(_))) {
            return Err(Why::Unmodelled);
        }
        let mut operands = Vec::new();
        for (index, (arg, parameter)) in self.bind_listed(&parameters, args)?.iter().zip(&parameters).enumerate() {
            let is_left_out = matches!(arg.value, Value::None) && parameter.default.is_some();
            if index < primitive.regions && !is_left_out && !matches!(arg.value, Value::Buffer(_) | Value::Region(..)) {
                return Err(self.expected("a buffer or a region such as `A[i, 0:8]`", &arg.value, arg.at));
            }
            operands.push(match parameter.name {
                "axes" => self.list_operand(
                    "",
                    &Arg::new(Value::tuple(arg.spread().into_iter().map(|axis| axis.value)), arg.at),
                )?,
                _ => self.tile_operand(arg)?,
            });
        }
        if primitive.name.starts_with("copy") {
            self.check_copy(&operands, args)?;
        }
        // Scale factors that are left out take no places.
        if primitive.name == "gemm_async" {
            if is_none(&operands[3]) != is_none(&operands[4]) {
                return Err(self.report(Rule::BadArguments, args.call, "`SFA` and `SFB` must be given together"));
            }
            operands.retain(|operand| !is_none(operand));
        }
        // A source that is left out is the destination, and is printed only if something follows it.
        if parameters[1].default.is_some() && is_none(&operands[1]) {
            operands[1] = operands[0].clone();
        }
        while operands.pop_if(|last| is_none(last)).is_some() {}
        if parameters[1].default.is_some() && operands.len() == 2 && equal::same(&operands[0], &operands[1]) {
            operands.pop();
        }
        let is_setting = |arg: &&Arg| parameters.iter().all(|parameter| arg.keyword() != Some(parameter.name));
        let mut settings: Vec<&Arg> = args.keywords().iter().filter(is_setting).collect();
        settings
            .sort_by_key(|arg| (arg.keyword() != Some("workspace"), arg.keyword() != Some("dispatch"), arg.keyword()));
        settings.retain(|arg| !matches!((arg.keyword(), &arg.value), (Some("workspace" | "dispatch"), Value::None)));
        for setting in settings {
            operands.push(PrimExpr::object(setting.keyword().unwrap_or(""), self.attr(setting)));
        }
        Ok(operands)
    }

    fn tile_operand(&mut self, arg: &Arg) -> Eval<PrimExpr> {
        match &arg.value {
            Value::Buffer(buffer) if buffer.shape.is_none() => Err(Why::Host),
            Value::Buffer(buffer) => Ok(PrimExpr::object("", Attr::Region(Region::whole(buffer).into()))),
            Value::Region(..) | Value::Bool(_) | Value::None => Ok(PrimExpr::object("", self.attr(arg))),
            other => other.unknown().map_or_else(|| self.operand(arg), Err),
        }
    }

    /// Both sides must have one shape, apart from extents of 1. The tensor memory accelerator only counts bytes.
    fn check_copy(&mut self, operands: &[PrimExpr], args: &Args) -> Eval<()> {
        let may_be_tma = match args.keyword("dispatch") {
            Some(Value::Str(variant)) => variant.starts_with("tma_"),
            other => !matches!(other, None | Some(Value::None)),
        };
        match (squeezed_shape(&operands[0]), squeezed_shape(&operands[1])) {
            (Some(to), Some(from)) if to != from && !may_be_tma => {
                let message = format!("this copies a region of shape {from:?} to one of shape {to:?}");
                Err(self.report(Rule::ShapeMismatch, args.call, message))
            }
            _ => Ok(()),
        }
    }
}
