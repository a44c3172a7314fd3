//! Solves conditions that hold `or`, `not` and `!=`, by trying each way in which they can hold.

use super::analyzer::is_index_type;
use super::solve::{Solution, Wanted, solve_conjunction};
use crate::ir::{BinOp, PrimExpr, PrimKind};

/// Beyond this many systems of comparisons the answer is "unknown".
const MOST_SYSTEMS: usize = 256;

/// Finds integers for which all the conditions hold, or proves that there are none.
pub fn solve(conditions: &[PrimExpr]) -> Solution {
    Problem::of(conditions).solve(Wanted::Witness, &mut { MOST_SYSTEMS })
}

/// Whether it is proved that the conditions never all hold.
pub fn is_impossible(conditions: &[PrimExpr]) -> bool {
    matches!(Problem::of(conditions).solve(Wanted::Impossibility, &mut { MOST_SYSTEMS }), Solution::Impossible)
}

/// A condition, and whether it holds or fails.
type Claim = (PrimExpr, bool);

#[derive(Clone, Default)]
struct Problem {
    comparisons: Vec<PrimExpr>,
    /// Of each pair, at least one is true.
    choices: Vec<[Claim; 2]>,
}

impl Problem {
    fn of(conditions: &[PrimExpr]) -> Problem {
        let mut problem = Problem::default();
        conditions.iter().for_each(|condition| problem.add(condition, true));
        problem
    }

    fn add(&mut self, condition: &PrimExpr, holds: bool) {
        if let Some(value) = condition.as_int() {
            return self.comparisons.push(PrimExpr::bool((value != 0) == holds));
        }
        match condition.kind() {
            Some(PrimKind::Not(inner)) => self.add(inner, !holds),
            Some(PrimKind::Intrinsic(name, args)) if name == "likely" && args.len() == 1 => self.add(&args[0], holds),
            Some(PrimKind::Binary(op @ (BinOp::And | BinOp::Or), left, right)) => {
                if (*op == BinOp::And) == holds {
                    self.add(left, holds);
                    self.add(right, holds);
                } else {
                    self.choices.push([(left.clone(), holds), (right.clone(), holds)]);
                }
            }
            Some(PrimKind::Binary(op, left, right)) if op.is_comparison() && is_index_type(left.dtype()) => {
                let compared = |op| PrimExpr::raw(op, left.clone(), right.clone());
                match if holds { Some(*op) } else { op.negated() } {
                    Some(BinOp::Ne) => self.choices.push([(compared(BinOp::Lt), true), (compared(BinOp::Gt), true)]),
                    op => self.comparisons.extend(op.map(compared)),
                }
            }
            _ if holds => self.comparisons.push(condition.clone()),
            _ => self.comparisons.push(!condition.clone()),
        }
    }

    fn solve(mut self, wanted: Wanted, systems_left: &mut usize) -> Solution {
        if *systems_left == 0 {
            return Solution::Unknown;
        }
        *systems_left -= 1;
        let without_choices =
            solve_conjunction(&self.comparisons, if self.choices.is_empty() { wanted } else { Wanted::Impossibility });
        let (Solution::Witness(_) | Solution::Unknown, Some(choice)) = (&without_choices, self.choices.pop()) else {
            return without_choices;
        };
        let mut answer = Solution::Impossible;
        for (condition, holds) in choice {
            let mut case = self.clone();
            case.add(&condition, holds);
            match case.solve(wanted, systems_left) {
                Solution::Impossible => {}
                Solution::Unknown if wanted == Wanted::Impossibility => return Solution::Unknown,
                Solution::Unknown => answer = Solution::Unknown,
                witness => return witness,
            }
        }
        answer
    }
}
