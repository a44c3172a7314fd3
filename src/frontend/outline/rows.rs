//! The rows of a parametrised test that are worth running for their definitions.

use rustc_hash::FxHashSet;

use super::MOST_INSTANCES;
use super::survey::Arguments;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::python::{bound_names, changed_names, python_lines, words};
use crate::syntax::Placed;

/// How many rows are looked through for those that differ.
pub const MOST_ROWS: usize = 256;

/// A statement with one of these may end the test for some rows only.
const EXITS: [&str; 6] = ["assert", "importorskip", "raise", "return", "skip", "xfail"];

impl Lowerer<'_> {
    /// Of rows that differ only in what no definition depends on, such as a seed or a device, the first will do.
    pub(super) fn distinct_rows(&self, test: Placed, rows: Vec<Arguments>) -> Vec<Arguments> {
        if rows.len() < 2 {
            return rows;
        }
        let inputs = self.inputs_of_definitions(test);
        let are_alike = |one: &Arguments, other: &Arguments| {
            let mut pairs = one.iter().zip(other);
            pairs.all(|((name, value), (_, other))| !inputs.contains(name.as_str()) || value.is(other))
        };
        let mut distinct: Vec<Arguments> = Vec::new();
        for row in rows {
            if distinct.len() < MOST_INSTANCES && !distinct.iter().any(|known| are_alike(known, &row)) {
                distinct.push(row);
            }
        }
        distinct
    }

    /// The names that lead to a function's definitions, going by its text. To miss one only leaves an instance unchecked.
    fn inputs_of_definitions<'t>(&self, function: Placed<'t>) -> FxHashSet<&'t str> {
        let mut body = function.body();
        let statements: Vec<_> = std::iter::from_fn(|| (!body.is_empty()).then(|| body.next_decorated())).collect();
        let mut inputs = FxHashSet::default();
        for statement in statements.into_iter().rev() {
            let mut lines = Vec::new();
            statement.clone().for_each_nested(&mut |line| lines.push(line));
            let mentioned = || lines.iter().flat_map(|line| words(*line));
            let gives_input = || {
                let mut given = changed_names(&statement.clone().flat_map(python_lines).collect::<Vec<_>>());
                bound_names(statement.clone(), &mut |name| _ = given.insert(name));
                !given.is_disjoint(&inputs)
            };
            let may_exit = || lines.iter().any(|line| EXITS.iter().any(|exit| line.line().text().contains(exit)));
            let defines = statement.clone().any(|line| self.may_lead_to_definition(line));
            let comes_before_one = !inputs.is_empty();
            if defines || comes_before_one && (may_exit() || gives_input()) {
                inputs.extend(mentioned());
            }
        }
        inputs
    }
}
