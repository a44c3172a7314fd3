//! How far a value of the simulation stands for the real ones.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{DType, Var};
use crate::kernel::memory::Storage;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// It follows from constants, sizes and the thread's position. It may be an index or an extent.
    #[default]
    Exact,
    /// It follows from floats among the inputs, which may be anything. It may decide a branch.
    Free,
    /// The callers may promise something of it, as they do of offsets, or of the order of two floats.
    Promised,
    /// It stems from something that does not run here.
    MadeUp,
}

impl Trust {
    pub fn of_input(dtype: DType) -> Trust {
        if dtype.is_float() { Trust::Free } else { Trust::Promised }
    }
}

/// The least trust that each variable and storage has anywhere in the kernel. It only ever falls.
#[derive(Default)]
pub struct Ledger {
    vars: FxHashMap<Var, Trust>,
    contents: FxHashMap<Storage, Trust>,
    /// Some write to these does not run, so no read of them does.
    incomplete: FxHashSet<Storage>,
    pub has_changed: bool,
}

impl Ledger {
    pub fn of_var(&self, var: &Var) -> Trust {
        self.vars.get(var).copied().unwrap_or_default()
    }

    /// `None` if it is not to be read.
    pub fn of_contents(&self, storage: &Storage) -> Option<Trust> {
        Some(self.contents.get(storage).copied().unwrap_or_default()).filter(|_| !self.incomplete.contains(storage))
    }

    pub fn bind(&mut self, var: &Var, trust: Trust) {
        if trust > self.of_var(var) {
            self.vars.insert(var.clone(), trust);
            self.has_changed = true;
        }
    }

    pub fn store(&mut self, storage: Storage, trust: Trust) {
        let known = self.contents.entry(storage).or_default();
        self.has_changed |= trust > *known;
        *known = trust.max(*known);
    }

    pub fn skip_store(&mut self, storage: Storage) {
        self.has_changed |= self.incomplete.insert(storage);
    }
}
