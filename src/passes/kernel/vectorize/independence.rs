//! Whether the iterations of a loop may run as the lanes of a vector.

use rustc_hash::FxHashMap;

use crate::ir::tir::{Loop, PrimFunc};
use crate::ir::walk::{Node, Walker, for_each_use};
use crate::ir::{Buffer, BufferData, PrimExpr, PrimKind, Symbol};
use crate::kernel::dependence::{Concurrency, Hazard, Nest};
use crate::passes::kernel::edit::calls_pure;

pub fn hazard(kernel: &PrimFunc, outer: Vec<&Loop>, inner: &Loop) -> Option<Hazard> {
    let mut users: FxHashMap<Option<Symbol>, Vec<Buffer>> = FxHashMap::default();
    for_each_use(&inner.body, |symbol| {
        if let Symbol::Buffer(buffer) = symbol {
            let known = users.entry(memory(&buffer)).or_default();
            known.extend((!known.contains(&buffer)).then_some(buffer));
        }
    });
    let owned = |users: &Vec<Buffer>| match &users[..] {
        [only] => Some((only.clone(), BufferData { data: None, ..(**only).clone() }.into())),
        _ => None,
    };
    let stand_ins =
        if users.contains_key(&None) { FxHashMap::default() } else { users.values().filter_map(owned).collect() };
    let plain = inner.rewritten(&mut Plain(stand_ins));
    Nest { function: kernel, outer, loops: vec![&plain] }.race(Concurrency::Lanes)
}

/// The buffer or pointer whose memory a buffer views, if that is known.
fn memory(buffer: &Buffer) -> Option<Symbol> {
    let Some(data) = &buffer.data else { return Some(Symbol::Buffer(buffer.clone())) };
    match data.kind() {
        Some(PrimKind::Data(source)) => memory(source),
        _ => data.as_var().cloned().map(Symbol::Var),
    }
}

/// Removes what the analysis would take as an unlisted access although it is none: a view that is the loop's only
/// way to its memory, and a call that is declared pure.
struct Plain(FxHashMap<Buffer, Buffer>);

impl Walker for Plain {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        match expr.kind() {
            Some(PrimKind::Intrinsic(_, args))
                if calls_pure(expr) && args.iter().all(|arg| !matches!(arg.kind(), Some(PrimKind::Data(_)))) =>
            {
                Some(PrimExpr::intrinsic("Shuffle", args.rewritten(self), expr.dtype()))
            }
            _ => expr.descend(self),
        }
    }

    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.0.get(buffer).cloned()
    }
}
