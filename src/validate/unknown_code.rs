//! No transformation deletes Python that the analyzer cannot follow: it runs when the file is imported.

use rustc_hash::FxHashSet;
use smol_str::SmolStr;

use super::{Code, Refusal};
use crate::ir::relax::Binding;
use crate::ir::tir::Stmt;
use crate::ir::walk::{Node, Walker};
use crate::ir::{Opaque, Origin};

#[derive(Default)]
struct Finder {
    origin: Origin,
    found: Vec<(SmolStr, Origin)>,
}

impl Walker for Finder {
    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        self.origin = stmt.origin;
        stmt.descend(self)
    }

    fn binding(&mut self, binding: &Binding) -> Option<Binding> {
        self.origin = binding.origin;
        binding.descend(self)
    }

    fn opaque(&mut self, code: &Opaque) {
        self.found.push((code.text.clone(), self.origin));
    }
}

fn unknown_code(node: &impl Node) -> Vec<(SmolStr, Origin)> {
    let mut finder = Finder::default();
    node.walk(&mut finder);
    finder.found
}

pub fn has_unknown_code(node: &impl Node) -> bool {
    !unknown_code(node).is_empty()
}

pub fn keeps_unknown_code(old: &impl Node, new: &impl Node) -> Result<(), Refusal> {
    let before = unknown_code(old);
    if before.is_empty() {
        return Ok(());
    }
    let after = unknown_code(new);
    let kept: FxHashSet<&SmolStr> = after.iter().map(|(text, _)| text).collect();
    let count = |all: &[(SmolStr, Origin)], text: &SmolStr| all.iter().filter(|(own, _)| own == text).count();
    let is_lost = |(text, _): &&(SmolStr, Origin)| {
        !kept.contains(text) || after.len() < before.len() && count(&after, text) < count(&before, text)
    };
    let Some((text, origin)) = before.iter().find(is_lost) else { return Ok(()) };
    let line = text.lines().next().unwrap_or("");
    Err(Refusal::new(
        Code::UnknownCode,
        *origin,
        format!("`{line}` would be deleted, but the analyzer cannot follow it"),
    ))
}
