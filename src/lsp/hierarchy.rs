//! The call hierarchy in the protocol's terms.

use tower_lsp::lsp_types::*;

use super::request::Request;
use crate::ide::calls::{Calls, Function};

impl Request<'_> {
    fn hierarchy_item(&self, function: Function) -> CallHierarchyItem {
        CallHierarchyItem {
            name: function.name,
            kind: SymbolKind::FUNCTION,
            tags: None,
            detail: Some(function.module),
            uri: self.uri.clone(),
            range: self.positions().range(function.range),
            selection_range: self.positions().range(function.selection),
            data: None,
        }
    }

    /// Finds the item by its name, since the text may have moved since the client got it.
    fn calls<T>(
        &self,
        item: &CallHierarchyItem,
        find: impl FnOnce(&Function) -> Calls,
        describe: impl Fn(CallHierarchyItem, Vec<Range>) -> T,
    ) -> Option<Vec<T>> {
        let positions = self.positions();
        let function = Function::named(self.analysis, positions.offset(item.selection_range.start), &item.name)
            .filter(|function| item.detail.as_ref().is_none_or(|module| *module == function.module))?;
        let calls = find(&function).into_iter().map(|(other, ranges)| {
            describe(self.hierarchy_item(other), ranges.into_iter().map(|range| positions.range(range)).collect())
        });
        Some(calls.collect())
    }

    pub fn prepare_hierarchy(&self, at: Position) -> Option<Vec<CallHierarchyItem>> {
        Some(vec![self.hierarchy_item(Function::at(self.analysis, self.positions().offset(at))?)])
    }

    pub fn incoming_calls(&self, item: &CallHierarchyItem) -> Option<Vec<CallHierarchyIncomingCall>> {
        let describe = |from, from_ranges| CallHierarchyIncomingCall { from, from_ranges };
        self.calls(item, |function| function.incoming(self.analysis), describe)
    }

    pub fn outgoing_calls(&self, item: &CallHierarchyItem) -> Option<Vec<CallHierarchyOutgoingCall>> {
        let describe = |to, from_ranges| CallHierarchyOutgoingCall { to, from_ranges };
        self.calls(item, |function| function.outgoing(self.analysis), describe)
    }
}
