//! Which updates are true reductions, whose steps may be regrouped.
//!
//! A step combines an element with a term by an operator that commutes and associates, and the term does not read the
//! element's storage. So `C[i] * 2 + A[k]` is none. Regrouping floats changes their rounding, which is accepted.

use super::accesses::{Access, is_load_of, loads};
use super::memory::Memory;
use crate::ir::tir::{Block, Stmt, StmtKind};
use crate::ir::walk::{Node, any_prim};
use crate::ir::{BinOp, Buffer, Class, DType, PrimExpr, PrimKind, equal};

/// How an expression combines the running value with other terms.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Operator<'a> {
    /// It is the running value, unchanged.
    Identity,
    Binary(BinOp),
    Bitwise(&'a str),
}

impl<'a> Operator<'a> {
    /// The one operator that both are, if there is one.
    fn with(self, other: Operator<'a>) -> Option<Operator<'a>> {
        match (self, other) {
            (Operator::Identity, only) | (only, Operator::Identity) => Some(only),
            _ => Some(self).filter(|_| self == other),
        }
    }
}

/// The element that a store updates.
struct Target<'a> {
    memory: &'a Memory,
    buffer: &'a Buffer,
    indices: &'a [PrimExpr],
}

impl Target<'_> {
    fn is_read_by(&self, node: &impl Node) -> bool {
        let storage = self.memory.storage(self.buffer);
        any_prim(
            node,
            |part| matches!(part.kind(), Some(PrimKind::Load(own, _)) if self.memory.storage(own) == storage),
        )
    }

    fn operator<'e>(&self, value: &'e PrimExpr) -> Option<Operator<'e>> {
        use BinOp::*;
        if is_load_of(value, self.buffer, self.indices) {
            return Some(Operator::Identity);
        }
        let (operator, running) = match value.kind()? {
            PrimKind::Binary(Sub, left, right) if !self.is_read_by(right) => (Operator::Binary(Add), left),
            PrimKind::Binary(op @ (Add | Mul | Min | Max | And | Or), left, right) => {
                (Operator::Binary(*op), self.running_operand(left, right)?)
            }
            PrimKind::Intrinsic(name, args) => match (name.as_str(), &args[..]) {
                ("fma", [_, _, sum]) if !self.is_read_by(&args[..2].to_vec()) => (Operator::Binary(Add), sum),
                (name @ ("bitwise_and" | "bitwise_or" | "bitwise_xor"), [left, right]) => {
                    (Operator::Bitwise(name), self.running_operand(left, right)?)
                }
                ("Select" | "if_then_else", [condition, then, otherwise]) if !self.is_read_by(condition) => {
                    (self.operator(then)?, otherwise)
                }
                _ => return None,
            },
            _ => return None,
        };
        operator.with(self.operator(running)?)
    }

    fn running_operand<'e>(&self, left: &'e PrimExpr, right: &'e PrimExpr) -> Option<&'e PrimExpr> {
        match (self.is_read_by(left), self.is_read_by(right)) {
            (true, false) => Some(left),
            (false, true) => Some(right),
            _ => None,
        }
    }
}

/// The buffer and the operator of a store that is a step of a true reduction.
fn step<'s>(memory: &Memory, stmt: &'s Stmt) -> Option<(&'s Buffer, Operator<'s>)> {
    let StmtKind::Store { buffer, indices, value } = &stmt.kind else { return None };
    let target = Target { memory, buffer, indices };
    if target.is_read_by(indices) {
        return None;
    }
    Some((buffer, target.operator(value)?))
}

/// Whether two accesses to one storage are both part of steps that give the same result in either order.
pub fn commute(memory: &Memory, [first, second]: [&Access; 2], ignores_ties: bool) -> bool {
    if let (Some(one), Some(other)) = (step(memory, &first.stmt), step(memory, &second.stmt)) {
        let are_updated = [one.0, other.0].iter().all(|buffer| memory.storage(buffer) == first.storage);
        return are_updated && one.0.dtype == other.0.dtype && one.1.with(other.1).is_some();
    }
    let in_one_block = first.block().zip(second.block()).is_some_and(|(one, other)| one.is(other));
    in_one_block
        && [first, second].iter().all(|own| reducer_of(memory, own).is_some_and(|own| ignores_ties || own.commutes()))
}

/// Whether an access is part of an argmax or argmin that keeps the first of equal values.
pub fn depends_on_ties(memory: &Memory, access: &Access) -> bool {
    reducer_of(memory, access).is_some_and(|reducer| !reducer.commutes())
}

/// The reduction that makes up the body which an access stands in.
fn reducer_of(memory: &Memory, access: &Access) -> Option<Reducer> {
    let body = &access.block()?.as_block()?.body;
    if body.iter().any(|stmt| stmt.is(&access.stmt)) { Reducer::of(memory, body) } else { None }
}

/// Whether the body of a block is one step of a true reduction.
pub fn is_regroupable(memory: &Memory, block: &Stmt, ignores_ties: bool) -> bool {
    let Some(block) = block.as_block() else { return false };
    matches!(&block.body[..], [only] if step(memory, only).is_some())
        || Reducer::of(memory, &block.body).is_some_and(|reducer| ignores_ties || reducer.commutes())
}

/// A reduction into one element of one or two buffers, in one of the forms that TVM regroups.
pub struct Reducer {
    pub buffers: Vec<Buffer>,
    pub indices: Vec<PrimExpr>,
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
    pub fn combine(self, old: &[PrimExpr], new: &[PrimExpr]) -> Vec<PrimExpr> {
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

/// The stores of a body, with the value of each. Several new values are all bound before any is stored.
fn updates(body: &[Stmt]) -> Option<Vec<(&Buffer, &[PrimExpr], &PrimExpr)>> {
    let (binds, rest) = body.split_at(body.len() / 2);
    let stored = stores(rest)?;
    if binds.is_empty() {
        return Some(stored);
    }
    let mut updates = Vec::new();
    for bind in binds {
        let StmtKind::Bind { var, value } = &bind.kind else { return None };
        let (buffer, indices, _) = stored.iter().find(|(.., stored)| stored.as_var() == Some(var))?;
        updates.push((*buffer, *indices, value));
    }
    Some(updates).filter(|updates| updates.len() == stored.len())
}

impl Reducer {
    pub fn of(memory: &Memory, body: &[Stmt]) -> Option<Reducer> {
        let updates = updates(body).filter(|updates| updates.len() <= 2)?;
        let (first, indices, _) = *updates.first()?;
        let buffers: Vec<Buffer> = updates.iter().map(|(buffer, ..)| (*buffer).clone()).collect();
        let term = |(.., value): &(&Buffer, &[PrimExpr], &PrimExpr)| match value.kind()? {
            PrimKind::Binary(_, _, term) => Some(term.clone()),
            PrimKind::Intrinsic(_, parts) => parts.last().cloned(),
            _ => None,
        };
        let terms: Vec<PrimExpr> = updates.iter().map(term).collect::<Option<_>>()?;
        let old: Vec<PrimExpr> = buffers.iter().map(|buffer| PrimExpr::load(buffer, indices)).collect();
        let new: Vec<PrimExpr> = updates.iter().map(|(.., value)| (*value).clone()).collect();
        let each = [BinOp::Add, BinOp::Mul, BinOp::Min, BinOp::Max].map(Combiner::Each);
        let positions = [BinOp::Ge, BinOp::Gt, BinOp::Le, BinOp::Lt].map(Combiner::Position);
        let mut known = each.into_iter().chain(positions.into_iter().filter(|_| buffers.len() == 2));
        let combiner = known.find(|known| equal::same(&known.combine(&old, &terms), &new))?;

        let is_alike = |(buffer, at, _): &(&Buffer, &[PrimExpr], &PrimExpr)| {
            equal::same(*at, indices) && equal::same(buffer.dims(), first.dims())
        };
        let feeds_itself =
            |buffer: &Buffer| Target { memory, buffer, indices }.is_read_by(&terms) || loads(&indices.to_vec(), buffer);
        let are_apart = !matches!(&buffers[..], [one, other] if memory.storage(one) == memory.storage(other));
        if !are_apart || !updates.iter().all(is_alike) || buffers.iter().any(feeds_itself) {
            return None;
        }
        Some(Reducer { buffers, indices: indices.to_vec(), terms, combiner })
    }

    /// An argmax that keeps the first of equal values depends on the order of its steps.
    pub fn commutes(&self) -> bool {
        !matches!(self.combiner, Combiner::Position(BinOp::Ge | BinOp::Le))
    }

    /// What a block's `T.init` stores into each buffer, if that is the neutral value of the reduction.
    pub fn identities(&self, block: &Block) -> Option<Vec<PrimExpr>> {
        let inits = stores(&block.init.as_ref()?.value).filter(|inits| inits.len() == self.buffers.len())?;
        let identity = |buffer: &Buffer| {
            let (.., value) =
                inits.iter().find(|(own, at, _)| *own == buffer && equal::same(*at, &self.indices[..]))?;
            Some((*value).clone())
        };
        let identities: Vec<PrimExpr> = self.buffers.iter().map(identity).collect::<Option<_>>()?;
        Some(identities).filter(|identities| self.combiner.starts_from(identities))
    }
}
