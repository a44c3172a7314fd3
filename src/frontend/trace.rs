//! What an editor feature asks to have recorded while a function is lowered again. Nothing is recorded otherwise.

use smol_str::SmolStr;

use super::args::Place;
use super::lowerer::{Context, Lowerer, Mode};
use super::scope::Entry;
use super::value::Value;
use crate::ir::relax::Expr;
use crate::ir::walk::{any_prim, used_vars};
use crate::ir::{PrimExpr, Type, Var};
use crate::syntax::ast::StatementKind;
use crate::syntax::{Line, Placed};
use crate::text::{TextRange, TextSize, find_word};

#[derive(Clone, Copy)]
pub enum Watch<'a> {
    /// What each occurrence of this name refers to.
    Name(&'a str),
    /// The types of the Relax variables that are bound in this range.
    Types(TextRange),
    /// The value of each name in this range.
    Values(TextRange),
    /// The names that are visible to the line at this offset.
    Scope(TextSize),
    /// The parameters of the first builtin that is called.
    Parameters,
}

impl Watch<'_> {
    /// Whether the line has something to record, and so cannot be reused.
    pub(super) fn covers(self, placed: Placed) -> bool {
        match self {
            Watch::Name(name) => find_word(placed.line().text(), name).next().is_some(),
            Watch::Types(range) | Watch::Values(range) => range.intersect(placed.line_range()).is_some(),
            Watch::Scope(offset) => placed.line_range().contains(offset),
            Watch::Parameters => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Referent {
    /// What the function binds here. For a size that a string introduces, this is the whole string.
    Local(TextRange),
    /// A member of the module.
    Function,
    /// A name of the Python around the function, or of nothing.
    Host,
    /// An attribute of something other than the module.
    Attribute,
}

#[derive(Clone, Copy, Debug)]
pub struct Occurrence {
    pub range: TextRange,
    pub referent: Referent,
    pub is_write: bool,
}

pub struct Typed {
    pub name: TextRange,
    pub ty: Type,
    /// Each name that printing the type uses means the right thing here.
    pub is_spellable: bool,
}

/// Its ranges count from the start of the file.
#[derive(Default)]
pub struct Trace {
    pub occurrences: Vec<Occurrence>,
    /// Bindings that are, or may be, one variable.
    pub links: Vec<(Referent, Referent)>,
    /// Bindings that a macro reads without being given them.
    pub read_by_macros: Vec<Referent>,
    /// Code that the IR carries along as text.
    pub opaque: Vec<TextRange>,
    pub types: Vec<Typed>,
    pub values: Vec<(TextRange, Value)>,
    /// The kind of code, and its local names from the earliest on.
    pub scope: Option<(Mode, Vec<(SmolStr, Value)>)>,
    /// How many branches around the current line Python has chosen, by constants that may change.
    pub(super) chosen_branches: u32,
    /// Each with whether it is required.
    parameters: Option<Vec<(SmolStr, bool)>>,
}

fn referent(binding: TextRange) -> Referent {
    if binding.is_empty() { Referent::Host } else { Referent::Local(binding) }
}

impl Lowerer<'_> {
    fn watches(&self, name: &str) -> bool {
        matches!(self.cx.watch, Some(Watch::Name(watched)) if watched == name)
    }

    /// Records a use of a name that has been looked up.
    pub(super) fn trace_use(&mut self, at: Place, is_write: bool) {
        let Some(watch) = self.cx.watch else { return };
        if let (Watch::Values(_), Some((_, entry))) = (watch, self.scopes.get(at.text())) {
            return self.trace_value(at, entry.value.clone());
        }
        if !self.watches(at.text()) {
            return;
        }
        let entry = self.scopes.get(at.text()).map(|(_, entry)| entry);
        let entry = entry.or_else(|| Some(self.scopes.ended(at.text())?.1));
        let referent = entry.map_or(Referent::Host, |entry| referent(entry.range));
        match self.expansion {
            Some(_) => self.trace.read_by_macros.push(referent),
            None => self.trace.occurrences.push(Occurrence { range: at.range(), referent, is_write }),
        }
    }

    fn trace_value(&mut self, at: Place, value: Value) {
        if matches!((self.cx.watch, &self.expansion), (Some(Watch::Values(range)), None) if range.contains_range(at.range()))
        {
            self.trace.values.push((at.range(), value));
        }
    }

    pub(super) fn trace_attribute(&mut self, base: &Value, at: Place) {
        if self.cx.watch.is_none() || !self.watches(at.text()) {
            return;
        }
        let referent = match base {
            Value::Module => Referent::Function,
            Value::Namespace(_) | Value::Member(..) | Value::Path(_) | Value::Buffer(_) => Referent::Attribute,
            // It may be the module.
            _ => return,
        };
        match self.expansion {
            Some(_) => self.trace.read_by_macros.push(referent),
            None => self.trace.occurrences.push(Occurrence { range: at.range(), referent, is_write: false }),
        }
    }

    /// Records a binding that is about to be made.
    pub(super) fn trace_binding(&mut self, at: Place, value: &Value) {
        match (self.cx.watch, value) {
            _ if self.expansion.is_some() => {}
            (Some(Watch::Name(name)), _) if name == at.text() => {
                let new = Referent::Local(at.range());
                self.trace.occurrences.push(Occurrence { range: at.range(), referent: new, is_write: true });
                let Some((_, old)) = self.scopes.get(name) else { return };
                let declares_again = matches!(value, Value::Prim(PrimExpr::Var(_))) && old.value.is(value);
                // A later use may see either, if Python may skip this binding or the old one may be mutable.
                let is_doubtful = self.speculative + self.trace.chosen_branches > 0
                    || self.mode == Mode::Tir && old.value.unknown().is_some();
                if declares_again || !old.range.is_empty() && is_doubtful {
                    self.trace.links.push((referent(old.range), new));
                }
            }
            (Some(Watch::Values(_)), _) => self.trace_value(at, value.clone()),
            (Some(Watch::Types(range)), Value::Relax(Expr::Var(var))) if range.contains_range(at.range()) => {
                let is_spellable = self.can_spell(&var.ty);
                self.trace.types.push(Typed { name: at.range(), ty: var.ty.clone(), is_spellable });
            }
            _ => {}
        }
    }

    fn can_spell(&self, ty: &Type) -> bool {
        let is_visible =
            |var: &Var| self.scopes.get(&var.name).is_some_and(|(_, entry)| entry.value.is(&Value::of_var(var)));
        used_vars(ty).iter().all(is_visible)
            && !any_prim(ty, PrimExpr::has_unknown_part)
            && ["R", "T"].iter().all(|alias| self.scopes.local(alias).is_none())
    }

    /// Records that the bindings of a name in the branches of an `if` are one variable after it.
    pub(super) fn trace_branches(&mut self, name: &str, first_name: usize) {
        if self.watches(name) {
            let bindings = self.scopes.since(first_name).filter(|entry| entry.name == name);
            let bindings: Vec<_> = bindings.map(|entry| referent(entry.range)).collect();
            self.trace.links.extend(bindings.windows(2).map(|pair| (pair[0], pair[1])));
        }
    }

    pub(super) fn trace_opaque(&mut self, at: Place) {
        if let Some(Watch::Name(_)) = self.cx.watch {
            self.trace.opaque.push(self.expansion.as_ref().map_or(at.range(), |call| call.range));
        }
    }

    pub(super) fn trace_line(&mut self, placed: Placed) {
        if let Some(watch @ Watch::Scope(_)) = self.cx.watch
            && watch.covers(placed)
        {
            let is_visible =
                |entry: &&Entry| self.scopes.local(&entry.name).is_some_and(|visible| std::ptr::eq(visible, *entry));
            let names = self.scopes.since(0).filter(is_visible).map(|entry| (entry.name.clone(), entry.value.clone()));
            self.trace.scope = Some((self.mode, names.collect()));
        }
    }

    pub(super) fn trace_parameters(&mut self, required: &[&str], optional: &[&str]) {
        if let (Some(Watch::Parameters), None) = (self.cx.watch, &self.trace.parameters) {
            let names = required.iter().chain(optional).enumerate();
            self.trace.parameters = Some(names.map(|(index, name)| ((*name).into(), index < required.len())).collect());
        }
    }
}

/// The parameters of a builtin, each with whether it is required. A builtin names them only as it binds its
/// arguments, so this calls it with none.
pub fn builtin_parameters(function: &Value, mode: Mode, cx: Context) -> Option<Vec<(SmolStr, bool)>> {
    let Value::Builtin(builtin) = function else { return None };
    let name = format!("_{}", builtin.name.replace('.', "_"));
    let line = Line::new(&format!("{name}()"));
    let StatementKind::Expr(call) = &line.syntax().ok()?.statements.first()?.kind else { return None };
    let mut lowerer = Lowerer::new(Context { watch: Some(Watch::Parameters), ..cx }, mode);
    lowerer.scopes.capture(name.into(), function.clone());
    lowerer.eval(&line.source(0.into()), call);
    lowerer.trace.parameters
}
