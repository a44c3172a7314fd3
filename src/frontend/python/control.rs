//! `if`, `for` and `while`.

use super::iteration::{Iteration, Resume};
use super::{Flow, UNKNOWN};
use crate::frontend::args::{Arg, Place};
use crate::frontend::closure::LINE_COST;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::Value;
use crate::ir::Why;
use crate::syntax::ast::{Expr, Header};
use crate::syntax::{Placed, Suite};

pub(super) fn header<'t>(clause: Placed<'t>) -> Option<&'t Header> {
    clause.line().syntax().ok()?.header.as_ref()
}

/// Whether a condition only asks if the file is run as a script. That says nothing about any other value.
fn is_main_guard(condition: Place) -> bool {
    let words: Vec<&str> =
        (condition.span.first..=condition.span.last).map(|token| condition.source.token(token)).collect();
    matches!(words[..], ["__name__", "==", name] if name.contains("__main__"))
}

impl Lowerer<'_> {
    pub(super) fn run_if(&mut self, statement: Suite) -> Flow {
        match self.resumed() {
            Some(Resume::Position(taken)) => self.run_clause(statement, taken),
            _ => self.run_branches(statement, 0),
        }
    }

    /// Runs the first branch from `first` on whose condition holds.
    fn run_branches(&mut self, statement: Suite, first: usize) -> Flow {
        for (index, clause) in statement.clone().enumerate().skip(first) {
            let source = clause.source();
            let condition = match header(clause) {
                Some(Header::If(condition) | Header::Elif(condition)) => self.eval_live(&source, condition),
                Some(Header::Else) => return self.run_clause(statement, index),
                _ => {
                    let mut rest = statement;
                    rest.nth(index.saturating_sub(1));
                    return self.unfollowed(rest);
                }
            };
            match self.truth(&condition.value, condition.at) {
                _ if self.python.interrupt.is_some() => return Flow::Unwind,
                Some(true) => return self.run_clause(statement, index),
                Some(false) => {}
                None => {
                    let unrelated = u32::from(is_main_guard(condition.at));
                    return self.alternatives(2, condition.at, |lowerer, way| {
                        lowerer.python.doubt -= unrelated;
                        let flow = match way {
                            0 => lowerer.run_block(clause),
                            _ => lowerer.run_branches(statement.clone(), index + 1),
                        };
                        lowerer.python.doubt += unrelated;
                        flow
                    });
                }
            }
        }
        Flow::Next
    }

    /// Runs one clause of a statement, to which a `yield` in it can return.
    pub(super) fn run_clause(&mut self, mut statement: Suite, index: usize) -> Flow {
        let flow = statement.nth(index).map_or(Flow::Next, |clause| self.run_block(clause));
        self.suspend(Resume::Position(index), flow)
    }

    pub(super) fn run_loop(&mut self, statement: Suite) -> Flow {
        let Some(head) = statement.peek() else { return Flow::Next };
        let resumed = self.resumed();
        if let Some(Resume::Position(clause)) = resumed {
            return self.run_clause(statement, clause);
        }
        let exits = self.python.exits.len();
        self.python.loops += 1;
        let ending = match header(head) {
            Some(Header::For { target, iterable }) => self.run_for(head, target, iterable, resumed),
            Some(Header::While(condition)) => self.run_while(head, condition, resumed.is_some()),
            _ => Ending::Left(Flow::Next),
        };
        self.python.loops -= 1;
        let source = head.source();
        let at = Place { source: &source, span: source.span() };
        let flow = match (ending, statement.clone().nth(1)) {
            (Ending::Left(Flow::Break), _) | (Ending::Exhausted | Ending::Unknown, None) => Flow::Next,
            (Ending::Left(flow), _) => flow,
            (Ending::Exhausted, Some(_)) => self.run_clause(statement, 1),
            (Ending::Unknown, Some(otherwise)) => self
                .alternatives(2, at, |lowerer, way| if way == 0 { Flow::Next } else { lowerer.run_block(otherwise) }),
        };
        self.go_on(exits, flow, |flow| matches!(flow, Flow::Break))
    }

    /// Joins the exits that go on from here. If the code has ended another way, that way becomes the exit instead.
    pub(super) fn go_on(&mut self, first: usize, flow: Flow, arrives: impl Fn(&Flow) -> bool) -> Flow {
        let is_abandoned = matches!(self.python.interrupt, Some(super::Interrupt::Abandoned(_)));
        if is_abandoned || !self.python.exits.iter().skip(first).any(|exit| arrives(&exit.flow)) {
            return flow;
        }
        match flow {
            Flow::Next => {}
            Flow::Yield(_) => {
                self.python.interrupt = Some(super::Interrupt::Abandoned(Why::Host));
                return Flow::Unwind;
            }
            flow => self.leave(flow),
        }
        self.arrive(first, arrives);
        Flow::Next
    }

    /// One round of a loop. `Flow::Next` means that the loop goes on.
    fn run_round(&mut self, head: Placed) -> Flow {
        if self.spend(LINE_COST).is_err() {
            return self.abandon_at(Why::Budget, head);
        }
        let exits = self.python.exits.len();
        let flow = match self.run_block(head) {
            Flow::Continue => Flow::Next,
            flow => flow,
        };
        self.go_on(exits, flow, |flow| matches!(flow, Flow::Continue))
    }

    fn run_for(&mut self, head: Placed, target: &Expr, iterable: &Expr, resumed: Option<Resume>) -> Ending {
        let source = head.source();
        let at = Place { source: &source, span: iterable.span };
        let round = |lowerer: &mut Self, item: Option<Value>| {
            item.into_iter().for_each(|item| lowerer.store_in(&source, target, Arg::new(item, at)));
            if lowerer.python.interrupt.is_some() { Flow::Unwind } else { lowerer.run_round(head) }
        };
        let mut is_resuming = resumed.is_some();
        let iteration: Result<Iteration, Why> = match resumed {
            Some(Resume::Loop(iteration)) => Ok(iteration),
            _ => {
                let iterable = self.eval_live(&source, iterable).value;
                self.iteration(&iterable, at)
            }
        };
        if let Ok(mut iteration) = iteration {
            loop {
                let item = match std::mem::take(&mut is_resuming) {
                    true => None,
                    false => match self.advance(&mut iteration, at) {
                        Ok(None) => return Ending::Exhausted,
                        Ok(item) => item,
                        Err(_) => break,
                    },
                };
                match round(self, item) {
                    Flow::Next => {}
                    flow @ Flow::Yield(_) => return Ending::Left(self.suspend(Resume::Loop(iteration), flow)),
                    flow => {
                        self.leave_unfinished(&iteration);
                        return Ending::Left(flow);
                    }
                }
            }
        }
        if self.python.interrupt.is_some() {
            return Ending::Left(Flow::Unwind);
        }
        self.python.gaps += 1;
        Ending::after(self.repeat(at, |lowerer| round(lowerer, Some(UNKNOWN))))
    }

    fn run_while(&mut self, head: Placed, condition: &Expr, mut is_resuming: bool) -> Ending {
        let source = head.source();
        let at = Place { source: &source, span: condition.span };
        let exits = self.python.exits.len();
        let holds = |lowerer: &mut Self| {
            let condition = lowerer.eval_live(&source, condition).value;
            lowerer.truth(&condition, at)
        };
        loop {
            match if std::mem::take(&mut is_resuming) { Some(true) } else { holds(self) } {
                _ if self.python.interrupt.is_some() => return Ending::Left(Flow::Unwind),
                Some(false) => return Ending::Exhausted,
                // Once it may have been left, `while True` would never end.
                Some(true) if self.python.exits.len() == exits => {}
                _ => break,
            }
            match self.run_round(head) {
                Flow::Next => {}
                flow => return Ending::Left(self.suspend(Resume::Round, flow)),
            }
        }
        Ending::after(self.repeat(at, |lowerer| match lowerer.run_round(head) {
            Flow::Next => {
                holds(lowerer);
                lowerer.next_or_unwind()
            }
            flow => flow,
        }))
    }
}

/// How the rounds of a loop end.
enum Ending {
    Exhausted,
    Left(Flow),
    /// By `break`, or not.
    Unknown,
}

impl Ending {
    fn after(unknown_rounds: Flow) -> Ending {
        if matches!(unknown_rounds, Flow::Next) { Ending::Unknown } else { Ending::Left(unknown_rounds) }
    }
}
