//! Simplifies indices and conditions by the ranges of the loops, and removes the branches that cannot be taken.
//!
//! ```text
//! for i, j in T.grid(4, 8):                   for i, j in T.grid(4, 8):
//!     if i * 8 + j < 32:                =>        B[i, j] = 0
//!         B[(i * 8 + j) // 8, j % 8] = 0
//! ```

use super::edit::{splice, walked};
use super::facts::{Facts, Informed};
use super::{Rewritten, offer, plain, would_change};
use crate::ir::tir::{Body, Stmt, StmtKind};
use crate::ir::walk::Walker;
use crate::ir::{Buffer, PrimExpr, PrimKind, equal};
use crate::kernel::Model;
use crate::kernel::effects::has_effect;
use crate::passes::Pass;
use crate::validate::gate::Results;
use crate::validate::has_unknown_code;

pub const PASS: Pass = Pass {
    namespace: "tirx",
    name: "StmtSimplify",
    doc: "Simplifies indices and conditions, and removes the branches that cannot be taken.",
    transform: |module, call| plain(module, call, simplified),
    results: Results::Kept,
    offer: |_, function| {
        offer(function, "simplify all indices and conditions", |kernel| would_change(kernel, simplified))
    },
};

fn simplified(model: &Model) -> Rewritten {
    let kernel = &*model.function;
    Ok(Simplifier(Facts::of(kernel)).body(&kernel.body))
}

struct Simplifier(Facts);

impl Informed for Simplifier {
    fn facts(&mut self) -> &mut Facts {
        &mut self.0
    }
}

impl Walker for Simplifier {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        self.0.prim(expr)
    }

    fn define_buffer(&mut self, _: &Buffer) -> Option<Buffer> {
        None
    }

    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        splice(body, |stmt| {
            if let Some(taken) = taken_branch(&mut self.0, stmt) {
                return Some(walked(self, taken));
            }
            let new = self.enter(stmt);
            if stores_itself(new.as_ref().unwrap_or(stmt)) { Some(Vec::new()) } else { new.map(|new| vec![new]) }
        })
    }
}

/// What runs of an `if` whose condition is certain.
fn taken_branch<'a>(facts: &mut Facts, stmt: &'a Stmt) -> Option<&'a [Stmt]> {
    let StmtKind::If(branch) = &stmt.kind else { return None };
    let otherwise = branch.otherwise.as_ref().map_or(&[][..], |other| &other.value);
    let (taken, dropped) = match facts.simplified(&branch.condition).as_int()? {
        0 => (otherwise, &branch.then[..]),
        _ => (&branch.then[..], otherwise),
    };
    Some(taken).filter(|_| !dropped.iter().any(has_unknown_code))
}

fn stores_itself(stmt: &Stmt) -> bool {
    let StmtKind::Store { buffer, indices, value } = &stmt.kind else { return false };
    matches!(value.kind(), Some(PrimKind::Load(source, read)) if source == buffer && equal::same(&read[..], &indices[..]))
        && !has_effect(indices)
}
