//! Folds the calls on literals that reading the text would fold, since no text can spell them.

use crate::ir::walk::Walker;
use crate::ir::{BinOp, DType, PrimExpr, PrimKind};
use crate::ops::intrinsics::{Meaning, lookup};

pub fn on_bits(name: &str, left: i64, right: i64, dtype: DType) -> Option<i64> {
    if let Meaning::Ints(apply) = lookup(name)?.meaning { apply(left, right, dtype) } else { None }
}

pub fn folded_call(call: &PrimExpr) -> Option<PrimExpr> {
    if let Some((op @ (BinOp::Min | BinOp::Max), left, right)) = call.as_binary() {
        return PrimExpr::folded(op, left, right);
    }
    let PrimKind::Intrinsic(name, args) = call.kind()? else { return None };
    match (name.as_str(), &args[..]) {
        ("likely", [value @ PrimExpr::Int(..)]) => Some(value.clone()),
        ("if_then_else", [PrimExpr::Int(holds, _), then, otherwise]) => {
            Some(if *holds != 0 { then } else { otherwise }.clone())
        }
        ("shift_left" | "shift_right", [value, PrimExpr::Int(0, DType::INT32 | DType::INT64)]) => Some(value.clone()),
        (_, &[PrimExpr::Int(left, dtype @ (DType::INT32 | DType::INT64)), PrimExpr::Int(right, _)]) => {
            Some(PrimExpr::Int(dtype.wrap(on_bits(name, left, right, dtype)?), dtype))
        }
        _ => None,
    }
}

pub struct Folder;

impl Walker for Folder {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        let new = expr.descend(self);
        folded_call(new.as_ref().unwrap_or(expr)).or(new)
    }
}
