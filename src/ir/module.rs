//! A module: functions that may call each other.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::relax::Function;
use super::tir::PrimFunc;
use super::{Attrs, Opaque, Origin};

/// The attribute that holds the name by which a function is public, where that is not its own.
pub const GLOBAL_SYMBOL: &str = "global_symbol";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Prim(Arc<PrimFunc>),
    Relax(Arc<Function>),
    /// A member that is not TVMScript, or that the analyzer cannot read, by its name.
    Opaque(SmolStr, Arc<Opaque>),
}

impl Definition {
    pub fn name(&self) -> &SmolStr {
        match self {
            Definition::Prim(function) => &function.name,
            Definition::Relax(function) => &function.name,
            Definition::Opaque(name, _) => name,
        }
    }

    pub fn origin(&self) -> Origin {
        match self {
            Definition::Prim(function) => function.origin,
            Definition::Relax(function) => function.origin,
            Definition::Opaque(..) => Origin::none(),
        }
    }

    /// Whether code outside the module can call it.
    pub fn is_public(&self) -> bool {
        let (private, attrs) = match self {
            Definition::Prim(function) => (function.private, &function.attrs),
            Definition::Relax(function) => (function.private, &function.attrs),
            Definition::Opaque(..) => return true,
        };
        !private || attrs.value.get(GLOBAL_SYMBOL).is_some()
    }

    /// Whether the two are one node.
    pub fn is(&self, other: &Definition) -> bool {
        match (self, other) {
            (Definition::Prim(left), Definition::Prim(right)) => Arc::ptr_eq(left, right),
            (Definition::Relax(left), Definition::Relax(right)) => Arc::ptr_eq(left, right),
            (Definition::Opaque(_, left), Definition::Opaque(_, right)) => Arc::ptr_eq(left, right),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Module {
    /// The name of its class. A function that stands alone is a module of one, with no name.
    pub name: Option<SmolStr>,
    /// In the order of the text.
    pub functions: Vec<Definition>,
    pub attrs: Attrs,
    pub global_infos: Attrs,
}

impl Module {
    pub fn get(&self, name: &str) -> Option<&Definition> {
        self.functions.iter().find(|function| function.name() == name)
    }

    /// Its function, if that stands alone.
    pub fn lone(&self) -> Option<&Definition> {
        if let (None, [only]) = (&self.name, &self.functions[..]) { Some(only) } else { None }
    }

    pub fn with_functions(&self, functions: Vec<Definition>) -> Module {
        Module {
            name: self.name.clone(),
            functions,
            attrs: self.attrs.clone(),
            global_infos: self.global_infos.clone(),
        }
    }

    /// Replaces the Relax functions for which `change` has a result.
    pub fn map_relax(&self, mut change: impl FnMut(&Function) -> Option<Function>) -> Module {
        let changed = |definition: &Definition| match definition {
            Definition::Relax(function) => {
                change(function).map_or(definition.clone(), |new| Definition::Relax(new.into()))
            }
            _ => definition.clone(),
        };
        self.with_functions(self.functions.iter().map(changed).collect())
    }

    /// Whether the two hold the very same functions.
    pub fn is(&self, other: &Module) -> bool {
        self.functions.len() == other.functions.len()
            && self.functions.iter().zip(&other.functions).all(|(left, right)| left.is(right))
    }
}
