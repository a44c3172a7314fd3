//! Chooses the name under which each variable and buffer is printed.

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::{SmolStr, format_smolstr};

use super::{Doc, Printer};
use crate::ir::{Buffer, Naming, Symbol, Var};

#[derive(Default)]
pub struct Names {
    chosen: FxHashMap<Symbol, SmolStr>,
    taken: FxHashSet<SmolStr>,
    /// For each hint, the number up to which its numbered names are taken.
    numbered: FxHashMap<SmolStr, usize>,
    /// The symbols in scope, oldest first.
    scope: Vec<Symbol>,
}

impl Names {
    /// Keeps new names from being any of these.
    pub fn reserve(&mut self, names: impl IntoIterator<Item = SmolStr>) {
        self.taken.extend(names);
    }

    fn choose(&mut self, symbol: Symbol, hint: &str) -> SmolStr {
        // TVM names some buffers after their scope, such as `A_shared.dyn`.
        let hint = if hint.contains('.') { hint.replace('.', "_").into() } else { SmolStr::from(hint) };
        let mut name = hint.clone();
        while self.taken.contains(&name) || crate::syntax::is_keyword(&name) {
            let number = self.numbered.entry(hint.clone()).or_default();
            *number += 1;
            name = format_smolstr!("{hint}_{number}");
        }
        self.taken.insert(name.clone());
        self.chosen.insert(symbol.clone(), name.clone());
        self.scope.push(symbol);
        name
    }

    fn free(&mut self, symbol: &Symbol) {
        let Some(name) = self.chosen.remove(symbol).filter(|name| self.taken.remove(name)) else { return };
        if let Some((hint, number)) = name.rsplit_once('_')
            && let (Some(last), Ok(number @ 1..)) = (self.numbered.get_mut(hint), number.parse::<usize>())
        {
            *last = (number - 1).min(*last);
        }
    }

    /// Prints a variable as an expression, such as the stride of the buffer that introduces it.
    pub(super) fn alias(&mut self, var: &Var, text: SmolStr) {
        self.chosen.insert(Symbol::Var(var.clone()), text);
        self.scope.push(Symbol::Var(var.clone()));
    }

    pub(super) fn knows_buffer(&self, buffer: &Buffer) -> bool {
        self.chosen.contains_key(&Symbol::Buffer(buffer.clone()))
    }

    pub(super) fn knows(&self, var: &Var) -> bool {
        self.chosen.contains_key(&Symbol::Var(var.clone()))
    }
}

impl Printer<'_> {
    /// The name of a symbol, chosen on first use.
    pub(super) fn name(&mut self, symbol: Symbol, hint: &str, naming: Naming) -> Doc {
        if self.style.faithful && matches!(naming, Naming::Written | Naming::Generic) {
            return Doc::atom(hint);
        }
        Doc::atom(self.names.chosen.get(&symbol).cloned().unwrap_or_else(|| self.names.choose(symbol, hint)))
    }

    pub(super) fn define(&mut self, var: &Var) -> Doc {
        let name = self.name(Symbol::Var(var.clone()), &var.name, var.naming);
        self.marked(var, name)
    }

    pub(super) fn buffer(&mut self, buffer: &Buffer) -> Doc {
        let name = self.name(Symbol::Buffer(buffer.clone()), &buffer.name, buffer.naming);
        self.marked(buffer, name)
    }

    /// Frees the names chosen inside for reuse afterwards. An edit keeps them, so that old and new text agree.
    pub(super) fn scoped<T>(&mut self, print: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.names.scope.len();
        let result = print(self);
        if !self.style.faithful {
            for symbol in self.names.scope.split_off(outer) {
                self.names.free(&symbol);
            }
        }
        result
    }
}
