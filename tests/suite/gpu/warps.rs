//! Transactions and bank conflicts, against a count over a warp that the engine has run.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::select;
use tvmscript_analyzer::internals::interp::{self, Budget};
use tvmscript_analyzer::internals::ir::{DType, Definition};
use tvmscript_analyzer::internals::kernel::{Model, warp};
use tvmscript_analyzer::internals::tensor::{Scalar, Tensor};

use super::kernel_of;
use crate::support::{analyse, for_all};

const ROWS: i64 = 64;

#[derive(Clone, Debug)]
struct Case {
    threads: (i64, i64),
    row: String,
    column: String,
    columns: i64,
    guard: &'static str,
    dtype: (&'static str, i64),
    lanes: i64,
}

fn index() -> impl Strategy<Value = String> {
    let leaf = select(&["tx", "ty", "i", "b", "3"][..]).prop_map(String::from);
    leaf.prop_recursive(3, 8, 2, |inner| {
        prop_oneof![
            (inner.clone(), select(&["+", "^"][..]), inner.clone())
                .prop_map(|(one, op, other)| format!("({one} {op} {other})")),
            (inner, select(&["*", "//", "%"][..]), 1..34i64)
                .prop_map(|(one, op, number)| format!("({one} {op} {number})")),
        ]
    })
}

fn cases() -> impl Strategy<Value = Case> {
    let threads = select(&[(32, 1), (64, 1), (16, 4), (8, 8), (24, 2), (20, 1)][..]);
    let guard = select(&["tx >= 0", "tx % 2 == 0", "tx < 5", "tx + ty * 8 > 40", "ty == 0"][..]);
    let dtype = select(&[("int8", 1), ("float16", 2), ("float32", 4), ("float64", 8)][..]);
    let parts = (threads, index(), index(), select(&[8, 32, 33, 40][..]), guard, dtype, select(&[1, 2, 4][..]));
    parts.prop_map(|(threads, row, column, columns, guard, dtype, lanes)| Case {
        threads,
        row,
        column,
        columns,
        guard,
        dtype,
        lanes: lanes.min(16 / dtype.1),
    })
}

impl Case {
    /// `body` sees the element's row and its first column.
    fn kernel(&self, parameters: &str, allocation: &str, body: &str) -> Definition {
        let Case { threads: (x, y), row, column, columns, guard, lanes, .. } = self;
        let body = format!(
            "T.device_entry()\nb = T.cta_id([2])\ntx, ty = T.thread_id([{x}, {y}])\n{allocation}\nfor i in range(2):\n    \
             if {guard}:\n        row: T.let = {row} % {ROWS}\n        column: T.let = {column} % {columns} * {lanes}\n        {body}"
        );
        analyse(&kernel_of(parameters, &body)).definitions[0].module().functions[0].clone()
    }

    /// The sectors of global memory and the ways of the conflict in shared memory, by the model.
    fn predicted(&self) -> Option<(i64, i64)> {
        let shape = format!("({ROWS}, {}), \"{}\"", self.columns * self.lanes, self.dtype.0);
        let copy =
            format!("for v in T.vectorized({}):\n            S[row, column + v] = G[row, column + v]", self.lanes);
        let function = self.kernel(&format!("G: T.Buffer({shape})"), &format!("S = T.alloc_shared({shape})"), &copy);
        let Definition::Prim(kernel) = function else { panic!() };
        let model = Model::with_thread_loops(&kernel);
        let requests = warp::requests(&model);
        Some((requests.first()?.1.sectors(), requests[1].1.conflict_ways()))
    }

    /// The first byte of each lane that takes part, in the first warp that has any.
    fn simulated_warp(&self) -> Option<BTreeMap<usize, i64>> {
        let first_byte = format!("(row * {} + column) * {}", self.columns * self.lanes, self.dtype.1);
        let record = format!("at[b, i, ty * {} + tx] = {first_byte}", self.threads.0);
        let function = self.kernel("at: T.Buffer((2, 2, 64), \"int32\")", "", &record);
        let blank = Tensor::new(DType::INT32, vec![2, 2, 64], (0..256).map(|_| Scalar::Int(-1)));
        let recorded = interp::run(&Default::default(), &function, vec![blank], &Budget::DEFAULT).unwrap();
        let bytes: Vec<i64> = recorded[0].elements().take(64).map(Scalar::as_int).collect();
        let lanes =
            |warp: &[i64]| warp.iter().copied().enumerate().filter(|(_, byte)| *byte >= 0).collect::<BTreeMap<_, _>>();
        bytes.chunks(32).map(lanes).find(|lanes| !lanes.is_empty())
    }

    fn counted(&self) -> Option<(i64, i64)> {
        let warp = self.simulated_warp()?;
        let width = self.lanes * self.dtype.1;
        let sectors: BTreeSet<i64> =
            warp.values().flat_map(|first| (*first..first + width).map(|byte| byte / 32)).collect();
        // The banks deliver 128 bytes in a cycle, so the lanes of a wide access come in several groups.
        let lanes_in_group = (128 / width).min(32) as usize;
        let cycles = (0..32).step_by(lanes_in_group).map(|start| {
            let firsts = warp.range(start..start + lanes_in_group).map(|(_, first)| *first);
            cycles_to_serve(firsts.flat_map(|first| (first..first + width).map(|byte| byte / 4)).collect())
        });
        Some((sectors.len() as i64, cycles.max()?))
    }
}

/// In each cycle, each bank hands out one of the words that are still wanted.
fn cycles_to_serve(mut wanted: BTreeSet<i64>) -> i64 {
    let mut cycles = 0;
    while !wanted.is_empty() {
        let mut busy = BTreeSet::new();
        wanted.retain(|word| !busy.insert(word % 32));
        cycles += 1;
    }
    cycles
}

#[test]
fn the_model_agrees_with_a_simulated_warp() {
    for_all(300, cases(), |case| {
        prop_assert_eq!(case.predicted(), case.counted());
        Ok(())
    });
}
