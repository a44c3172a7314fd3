//! The `lambda` that a layout step is given, applied to real indices.

use super::{Outcome, Path};
use crate::ir::walk::{Node, Walker};
use crate::ir::{DType, Lambda, PrimExpr, PrimKind};
use crate::text::counted;

/// Refuses unless the map has one parameter for each of `count` things, which `what` names.
pub fn check_arity(path: &Path, map: &Lambda, count: usize, what: &str) -> Outcome<()> {
    if map.params.len() == count {
        return Ok(());
    }
    let params = counted(map.params.len(), "parameter", "parameters");
    Err(path.refuse(format!("needs a `lambda` of {count} {what}, but this one has {params}")))
}

/// The results for these indices. With `dtype`, every integer literal takes that type.
pub fn apply(map: &Lambda, indices: &[PrimExpr], dtype: Option<DType>) -> Vec<PrimExpr> {
    struct Application<'a>(&'a Lambda, &'a [PrimExpr], Option<DType>);

    impl Walker for Application<'_> {
        fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
            match (expr, expr.kind()) {
                (PrimExpr::Var(var), _) => self.1.get(self.0.params.iter().position(|param| param == var)?).cloned(),
                (PrimExpr::Int(..), _) => Some(expr.clone().cast(self.2.unwrap_or(expr.dtype().settled()))),
                // The types of the operands are only known now.
                (_, Some(PrimKind::Binary(op, left, right))) => {
                    Some(PrimExpr::binary(*op, left.rewritten(self), right.rewritten(self)))
                }
                _ => expr.descend(self),
            }
        }
    }

    map.results.rewritten(&mut Application(map, indices, dtype))
}

/// The start of a `lambda` for the user to finish.
pub fn template<'a>(params: impl Iterator<Item = &'a str>) -> String {
    format!("lambda {}: (<indices>,)", params.collect::<Vec<_>>().join(", "))
}
