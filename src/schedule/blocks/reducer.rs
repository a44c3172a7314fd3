//! Recognises the reductions whose steps can be regrouped: sums, products, minima, maxima, and their positions.

use crate::ir::tir::{Block, Body, Stmt, StmtKind};
use crate::ir::{BinOp, Buffer, Class, DType, Origin, PrimExpr, PrimKind, Var, equal};
use crate::kernel::accesses::loads;
use crate::schedule::build;

/// A reduction into one element of one or two buffers.
pub struct Reducer {
    pub buffers: Vec<Buffer>,
    pub indices: Vec<PrimExpr>,
    pub identities: Vec<PrimExpr>,
    /// What one step adds to each buffer.
    pub terms: Vec<PrimExpr>,
    pub combiner: Combiner,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Combiner {
    /// Each buffer by itself.
    Each(BinOp),
    /// A position and a value. The old pair stays if its value compares so with the new one; after a strict
    /// comparison, the lower position wins a tie.
    Position(BinOp),
}

impl Combiner {
    fn combine(self, old: &[PrimExpr], new: &[PrimExpr]) -> Vec<PrimExpr> {
        let pair = |op, index: usize| PrimExpr::raw(op, old[index].clone(), new[index].clone());
        let op = match self {
            Combiner::Each(op) => return (0..old.len()).map(|index| pair(op, index)).collect(),
            Combiner::Position(op) => op,
        };
        let is_tie_won = PrimExpr::raw(BinOp::And, pair(BinOp::Eq, 1), pair(BinOp::Lt, 0));
        let stays = if matches!(op, BinOp::Gt | BinOp::Lt) {
            PrimExpr::raw(BinOp::Or, pair(op, 1), is_tie_won)
        } else {
            pair(op, 1)
        };
        [stays, pair(op, 1)]
            .into_iter()
            .enumerate()
            .map(|(index, stays)| PrimExpr::select(stays, old[index].clone(), new[index].clone()))
            .collect()
    }

    fn starts_from(self, identities: &[PrimExpr]) -> bool {
        let is = |value: &PrimExpr, wanted: i64| number(value) == Some(wanted as f64);
        match (self, identities) {
            (Combiner::Each(BinOp::Add), _) => identities.iter().all(|value| is(value, 0)),
            (Combiner::Each(BinOp::Mul), [only]) => is(only, 1),
            (Combiner::Each(op), [only]) => is_limit(only, op == BinOp::Min),
            (Combiner::Position(op), [position, value]) => {
                is(position, -1) && is_limit(value, matches!(op, BinOp::Lt | BinOp::Le))
            }
            _ => false,
        }
    }
}

fn number(value: &PrimExpr) -> Option<f64> {
    if let PrimExpr::Float(value, _) = value { Some(*value) } else { value.as_int().map(|value| value as f64) }
}

/// Whether it is the largest, or else the lowest, finite value of its type.
fn is_limit(value: &PrimExpr, is_largest: bool) -> bool {
    let DType { class, bits, .. } = value.dtype();
    let largest = match (class, bits) {
        (Class::Float, 16) => f64::from(half::f16::MAX),
        (Class::Float, 32) => f64::from(f32::MAX),
        (Class::Float, _) => f64::MAX,
        (Class::BFloat, _) => f64::from(half::bf16::MAX),
        (Class::Int, _) => 2f64.powi(i32::from(bits) - 1) - f64::from(u8::from(is_largest)),
        (Class::UInt, _) if is_largest => 2f64.powi(bits.into()) - 1.0,
        (Class::UInt, _) => 0.0,
        _ => return false,
    };
    number(value).is_some_and(|own| value.dtype().round(own) == if is_largest { largest } else { -largest })
}

fn stores(body: &[Stmt]) -> Option<Vec<(&Buffer, &[PrimExpr], &PrimExpr)>> {
    let mut found = Vec::new();
    for stmt in body {
        let StmtKind::Store { buffer, indices, value } = &stmt.kind else { return None };
        found.push((buffer, &indices[..], value));
    }
    Some(found)
}

impl Reducer {
    pub fn of(block: &Block) -> Option<Reducer> {
        let inits = stores(&block.init.as_ref()?.value)?;
        // Several new values are all computed before any is stored.
        let (binds, rest) = block.body.split_at_checked(if block.body.len() == 1 { 0 } else { inits.len() })?;
        let mut updates = stores(rest).filter(|updates| updates.len() == inits.len())?;
        if !binds.is_empty() {
            let mut ordered = Vec::new();
            for bind in binds {
                let StmtKind::Bind { var, value } = &bind.kind else { return None };
                let (buffer, indices, _) = updates.iter().find(|(.., stored)| stored.as_var() == Some(var))?;
                ordered.push((*buffer, *indices, value));
            }
            updates = ordered;
        }
        let (first, indices, _) = *updates.first()?;
        let buffers: Vec<Buffer> = updates.iter().map(|(buffer, ..)| (*buffer).clone()).collect();
        let is_alike = |(buffer, at, _): &(&Buffer, &[PrimExpr], &PrimExpr)| {
            equal::same(*at, indices) && equal::same(buffer.dims(), first.dims())
        };
        let identity = |buffer: &Buffer| Some(inits.iter().find(|(own, ..)| *own == buffer)?.2.clone());
        let identities: Vec<PrimExpr> = buffers.iter().map(identity).collect::<Option<_>>()?;
        let term = |(.., value): &(&Buffer, &[PrimExpr], &PrimExpr)| match value.kind()? {
            PrimKind::Binary(_, _, term) => Some(term.clone()),
            PrimKind::Intrinsic(_, parts) => parts.last().cloned(),
            _ => None,
        };
        let terms: Vec<PrimExpr> = updates.iter().map(term).collect::<Option<_>>()?;
        let old: Vec<PrimExpr> = buffers.iter().map(|buffer| PrimExpr::load(buffer, indices)).collect();
        let new: Vec<PrimExpr> = updates.iter().map(|(.., value)| (*value).clone()).collect();
        let each = [BinOp::Add, BinOp::Mul, BinOp::Min, BinOp::Max].map(Combiner::Each);
        let mut known = each.into_iter().chain([BinOp::Ge, BinOp::Gt, BinOp::Le, BinOp::Lt].map(Combiner::Position));
        let combiner =
            known.find(|known| known.starts_from(&identities) && equal::same(&known.combine(&old, &terms), &new))?;
        let is_sound = inits.iter().chain(&updates).all(is_alike)
            && buffers.iter().enumerate().all(|(at, buffer)| !loads(&terms, buffer) && !buffers[..at].contains(buffer));
        (is_sound && buffers.len() <= 2).then(|| Reducer {
            buffers,
            indices: indices.to_vec(),
            identities,
            terms,
            combiner,
        })
    }

    /// Stores of one value for each of these buffers.
    pub fn assign(buffers: &[Buffer], indices: &[PrimExpr], values: &[PrimExpr]) -> Body {
        buffers.iter().zip(values).map(|(buffer, value)| build::store(buffer, indices, value.clone())).collect()
    }

    /// One step that combines `terms` into an element of these buffers.
    pub fn update(&self, buffers: &[Buffer], indices: &[PrimExpr], terms: &[PrimExpr]) -> Body {
        let old: Vec<PrimExpr> = buffers.iter().map(|buffer| PrimExpr::load(buffer, indices)).collect();
        let new = self.combiner.combine(&old, terms);
        if new.len() == 1 {
            return Reducer::assign(buffers, indices, &new);
        }
        let vars: Vec<Var> =
            buffers.iter().map(|buffer| Var::generated(format!("v_{}", buffer.name), buffer.dtype)).collect();
        let binds = vars
            .iter()
            .zip(new)
            .map(|(var, value)| Stmt::new(StmtKind::Bind { var: var.clone(), value }, Origin::none()));
        binds.chain(Reducer::assign(buffers, indices, &vars.iter().map(PrimExpr::from).collect::<Vec<_>>())).collect()
    }
}
