//! The evaluator's state, and what every part of it needs: names, origins and reports.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use smol_str::SmolStr;

use super::args::Place;
use super::closure::Expansion;
use super::constants::{Assumptions, Constant};
use super::env::Env;
use super::outline::Survey;
use super::python::{self, File, Heap, ObjectId, Read, Resolver, Store};
use super::scope::{ScopeKind, Scopes};
use super::script::Driver;
use super::trace::{Trace, Watch};
use super::value::{Eval, Value};
use super::{relax, tir};
use crate::diagnostic::{Diagnostic, Rule};
use crate::dialect::{Dialect, Evidence};
use crate::ir::Asserted;
use crate::ir::relax::Expr;
use crate::ir::walk::for_each_use;
use crate::ir::{DType, LineId, Naming, Opaque, Origin, PrimExpr, PrimKind, Symbol, Type, Var, Why};
use crate::syntax::Placed;
use crate::syntax::ast::Span;
use crate::text::{TextRange, TextSize, nearest};

/// Elements that host-side loops and repetitions may produce in one function.
const BUDGET: usize = 1 << 20;

/// The size of the largest value that may be passed on or named, which keeps expressions shallow.
const LARGEST_VALUE: usize = 1 << 10;

/// The same for a tuple or an expression that Python code builds.
const LARGEST_BUILT: usize = 1 << 13;

/// Misspelt names get a suggestion only this often, since each takes a search.
const SUGGESTIONS: usize = 20;

/// The other members of the module being lowered.
pub trait Globals: Sync {
    fn class_name(&self) -> &str;
    /// The type of a member as this function sees it, if there is such a member.
    fn ty(&self, name: &str) -> Option<Type>;
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub env: Env<'a>,
    pub dialect: Dialect,
    pub globals: Option<&'a dyn Globals>,
    /// Present for an edit, which sees no more of the host's constants than this.
    pub assumptions: Option<&'a Assumptions>,
    /// Remember Relax statements, so that the next lowering of the function can reuse them.
    pub remembers: bool,
    pub check_well_formed: bool,
    /// Record the innermost expression at this offset.
    pub probe: Option<TextSize>,
    pub watch: Option<Watch<'a>>,
}

impl<'a> Context<'a> {
    pub fn new(env: Env<'a>, dialect: Dialect) -> Context<'a> {
        Context {
            env,
            dialect,
            globals: None,
            assumptions: None,
            remembers: false,
            check_well_formed: true,
            probe: None,
            watch: None,
        }
    }

    /// For code that no editor feature and no edit is about.
    pub fn unwatched(self) -> Context<'a> {
        Context::new(self.env, self.dialect)
    }
}

/// The expression or bound name at a probed offset.
#[derive(Clone)]
pub struct Probed {
    pub range: TextRange,
    pub value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Host,
    Tir,
    Relax,
}

pub struct Lowerer<'a> {
    pub cx: Context<'a>,
    pub mode: Mode,
    pub scopes: Scopes,
    pub diagnostics: Vec<Diagnostic>,
    /// The host's answer for each name that was looked up there.
    pub captured: Vec<(SmolStr, Option<Value>)>,
    /// Holding the host's constants symbolic would give another result.
    pub reads_constants: bool,
    /// Those that were read for an edit, by their texts.
    pub constants: IndexMap<SmolStr, Constant>,
    /// The names of the host that a helper or macro has read, and whose values are not known.
    pub unknown_elsewhere: Vec<SmolStr>,
    /// The first expression that could not be followed.
    pub first_unknown: Option<(TextRange, SmolStr)>,
    /// The mistakes on the lines of helpers and macros, with their files.
    pub elsewhere: Vec<(Arc<File>, Diagnostic)>,
    pub globals: Vec<(SmolStr, Option<Type>)>,
    pub evidence: Evidence,
    /// Where each line starts.
    pub lines: Vec<(LineId, TextSize)>,
    pub line: Option<(LineId, TextSize)>,
    pub probed: Option<Probed>,
    pub trace: Trace,
    /// The names on the left of the current assignment, for the variables and buffers that its right side makes.
    pub targets: VecDeque<SmolStr>,
    /// The variables that the current statement declared.
    pub declared: Vec<Var>,
    /// Nonzero in code that may never run, where only misspellings are certain mistakes.
    pub speculative: u32,
    pub tir: tir::State,
    pub relax: relax::State<'a>,
    pub driver: Option<&'a mut dyn Driver>,
    pub python: python::State<'a>,
    /// Some value refers to the heap.
    pub has_objects: bool,
    /// Set while a file is run for its outline.
    pub survey: Option<Box<Survey>>,
    /// Set while the tests of a file are followed.
    pub test: Option<Box<super::pytest::State<'a>>>,
    pub expansion: Option<Expansion>,
    /// The host's scope that the macro being expanded was defined in.
    pub home: Option<ObjectId>,
    /// How often each macro has been expanded, by the hash of its text.
    pub expanded: rustc_hash::FxHashMap<u64, usize>,
    pub budget: usize,
}

impl<'a> Lowerer<'a> {
    pub fn new(cx: Context<'a>, mode: Mode) -> Lowerer<'a> {
        Lowerer {
            cx,
            mode,
            scopes: Scopes::default(),
            diagnostics: Vec::new(),
            captured: Vec::new(),
            reads_constants: false,
            constants: IndexMap::new(),
            unknown_elsewhere: Vec::new(),
            first_unknown: None,
            elsewhere: Vec::new(),
            globals: Vec::new(),
            evidence: Evidence::empty(),
            lines: Vec::new(),
            line: None,
            probed: None,
            trace: Trace::default(),
            targets: VecDeque::new(),
            declared: Vec::new(),
            speculative: 0,
            tir: tir::State::default(),
            relax: relax::State::default(),
            driver: None,
            python: python::State::new(cx.env.heap(), cx.env.file.clone(), cx.env.resolver),
            has_objects: false,
            survey: None,
            test: None,
            expansion: None,
            home: None,
            expanded: Default::default(),
            budget: BUDGET,
        }
    }

    /// An evaluator that runs the Python of a file, whose globals the store has.
    pub fn running(cx: Context<'a>, store: Store, file: &Arc<File>, resolver: Option<&'a dyn Resolver>) -> Lowerer<'a> {
        Lowerer {
            python: python::State::new(Heap::new(store), file.clone(), resolver),
            has_objects: true,
            ..Lowerer::new(cx, Mode::Host)
        }
    }

    pub fn spend(&mut self, amount: usize) -> Eval<()> {
        self.budget = self.budget.checked_sub(amount).ok_or(Why::Budget)?;
        Ok(())
    }

    /// Pays for a value that is about to get a name, by which it can be used many times over.
    pub fn weigh(&mut self, value: &Value) -> Eval<()> {
        let mut room = LARGEST_VALUE;
        if value.fits(&mut room) { self.spend(LARGEST_VALUE - room) } else { Err(Why::Budget) }
    }

    /// Pays for a value that Python code has built, which may share its parts many times over.
    pub fn weigh_built(&mut self, value: &Value) -> Eval<()> {
        if !self.in_python() || !matches!(value, Value::Prim(_) | Value::Tuple(_)) {
            return Ok(());
        }
        let mut room = LARGEST_BUILT;
        if value.fits(&mut room) { self.spend(LARGEST_BUILT - room) } else { Err(Why::Budget) }
    }

    /// Whether IR is being built, as opposed to a file's Python being run for its own sake.
    pub fn is_lowering(&self) -> bool {
        self.python.heap.is_overlay() && self.python.loading == 0
    }

    pub fn emit(&mut self, mut diagnostic: Diagnostic) -> Why {
        let is_misspelling = matches!(diagnostic.rule, Rule::Syntax | Rule::UndefinedName | Rule::UnknownMember);
        if self.speculative > 0 && !is_misspelling {
            return Why::Host;
        }
        if let Some(Expansion { range, callee, .. }) = self.expansion.clone() {
            // The lines that are left out may have bound what a later one misses.
            if self.budget == 0 {
                return Why::Budget;
            }
            self.blame_callee(&diagnostic);
            diagnostic = Diagnostic::new(diagnostic.rule, range, format!("in `{callee}`: {}", diagnostic.message));
        }
        self.diagnostics.push(diagnostic);
        Why::Reported
    }

    /// Also reports a mistake on its own line of a helper or macro. If it is only about an argument, it is the
    /// caller's.
    fn blame_callee(&mut self, diagnostic: &Diagnostic) {
        let mut range = diagnostic.range;
        for call in self.python.calls.iter().rev() {
            let Some(line) = line_holding(call.callee.placed(), range).filter(|_| !call.callee.file.is_copy()) else {
                range = call.range;
                continue;
            };
            let text = &line.line().text()[range - line.start()];
            if !call.arguments.iter().any(|(name, _)| name == text) {
                let blamed = Diagnostic::new(diagnostic.rule, range, diagnostic.message.clone());
                self.elsewhere.push((call.callee.file.clone(), blamed));
                self.python.heap.reads.push(Read::Position);
                return;
            }
            range = call.range;
        }
    }

    pub fn report(&mut self, rule: Rule, at: Place, message: impl Into<String>) -> Why {
        self.emit(Diagnostic::new(rule, at.range(), message))
    }

    /// Reports a value of the wrong kind, unless it could be anything.
    pub fn expected(&mut self, wanted: &str, value: &Value, at: Place) -> Why {
        value.unknown().unwrap_or_else(|| {
            self.report(Rule::TypeMismatch, at, format!("expected {wanted}, but this is {}", value.noun()))
        })
    }

    /// ``; did you mean `x`?``, or nothing.
    pub fn suggest<'n>(&self, word: &str, candidates: impl IntoIterator<Item = &'n str>) -> String {
        let found = (self.diagnostics.len() < SUGGESTIONS).then(|| nearest(word, candidates)).flatten();
        found.map_or(String::new(), |found| format!("; did you mean `{found}`?"))
    }

    pub fn origin(&self, at: Place) -> Origin {
        if let Some(expansion) = &self.expansion {
            return expansion.origin;
        }
        match self.line.and_then(|(line, start)| Some((line, at.range().checked_sub(start)?))) {
            Some((line, range)) => Origin { line: Some(line), range },
            None => Origin::none(),
        }
    }

    /// Where a node of this function is now.
    pub fn locate(&self, origin: Origin) -> Option<TextRange> {
        self.lines.iter().find(|(line, _)| Some(*line) == origin.line).map(|(_, start)| origin.range + *start)
    }

    pub fn scoped<T>(&mut self, kind: ScopeKind, run: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.enter(kind);
        let result = run(self);
        self.scopes.leave();
        result
    }

    pub fn note(&mut self, at: Place, value: &Value) {
        let is_own_text = self.expansion.is_none() && (self.is_lowering() || self.python.file.is_main());
        if self.cx.probe.is_some_and(|probe| self.probed.is_none() && is_own_text && at.range().contains(probe)) {
            self.probed = Some(Probed { range: at.range(), value: self.frozen(value.clone()) });
        }
    }

    /// Binds the name that stands at `at`.
    pub fn bind(&mut self, at: Place, value: Value) {
        self.note(at, &value);
        self.trace_binding(at, &value);
        let value = self.adopted(value);
        self.scopes.bind(at.text().into(), value, self.expansion.as_ref().map_or(at.range(), |call| call.range));
    }

    /// How a variable that the current line names got its name.
    pub fn naming(&self) -> Naming {
        if self.expansion.as_ref().is_some_and(|call| call.repetition.is_some()) {
            Naming::Generated
        } else {
            Naming::Written
        }
    }

    /// The name for a variable or buffer that the current assignment makes.
    pub fn next_target(&mut self, otherwise: &str) -> (SmolStr, Naming) {
        self.targets.pop_front().map_or((otherwise.into(), Naming::Generated), |name| (name, self.naming()))
    }

    /// Makes a scalar variable for the current assignment to name.
    pub fn declare(&mut self, ty: Type) -> Var {
        let (name, naming) = self.next_target("v");
        let var = self.new_var(name, ty, naming);
        self.declared.push(var.clone());
        var
    }

    pub fn lookup(&mut self, name: &str) -> Option<Value> {
        let (position, value) = match self.scopes.get(name) {
            Some((position, entry)) => (if entry.range.is_empty() { 0 } else { position }, entry.value.clone()),
            None if self.in_python() => return self.read_local(name),
            None => (0, self.capture(name)?),
        };
        self.relax.reuse.note_read(name, position, &value);
        Some(value)
    }

    /// Looks up a name of the host, for the text of a definition or macro.
    fn capture(&mut self, name: &str) -> Option<Value> {
        let value = match self.home {
            Some(home) => match self.read_variable(home, name)? {
                Value::TypeVar(_) => Value::Unknown(Why::Host),
                value => value,
            },
            None if self.cx.globals.is_some_and(|globals| globals.class_name() == name) => Value::Module,
            None => {
                let found = self.cx.env.bound(name);
                self.captured.push((name.into(), found.clone()));
                match self.resolved(found?) {
                    Value::TypeVar(_) if self.mode != Mode::Host => {
                        self.evidence |= Evidence::TY;
                        Value::of_var(&self.new_var(name.into(), Type::Prim(DType::INT64), Naming::Generic))
                    }
                    value => {
                        self.has_objects |= value.holds_object();
                        self.captured_value(name, value)
                    }
                }
            }
        };
        // What was wrong with it has been said elsewhere, if at all.
        let value = if matches!(value, Value::Unknown(Why::Reported | Why::Unmodelled)) {
            Value::Unknown(Why::Host)
        } else {
            value
        };
        self.has_objects |= self.home.is_some() && value.holds_object();
        self.scopes.capture(name.into(), value.clone());
        Some(value)
    }

    pub fn read_name(&mut self, at: Place) -> Eval<Value> {
        let name = at.text();
        let found = self.lookup(name);
        self.trace_use(at, false);
        if let (None, Some(test)) = (&found, &mut self.test) {
            return Ok(test.undefined(at));
        }
        found.ok_or_else(|| {
            let (rule, message, related) = match self.scopes.ended(name) {
                Some((ScopeKind::Dataflow, entry)) => (
                    Rule::DataflowEscape,
                    format!("`{name}` belongs to a dataflow block; to use it here, list it in that block's `R.output`"),
                    Some(entry.range),
                ),
                Some((_, entry)) => (
                    Rule::UndefinedName,
                    format!("`{name}` is not defined here: its scope has ended"),
                    Some(entry.range),
                ),
                None => {
                    let known = self.scopes.visible_names().filter(|known| self.scopes.local(known).is_some());
                    (Rule::UndefinedName, format!("`{name}` is not defined{}", self.suggest(name, known)), None)
                }
            };
            let related = related.map(|range| (range, format!("`{name}` is bound here"))).into_iter().collect();
            self.emit(Diagnostic { rule, range: at.range(), message, related })
        })
    }

    /// A member of the module being defined.
    pub fn read_global(&mut self, at: Place) -> Eval<Value> {
        let globals = self.cx.globals.ok_or(Why::Host)?;
        let name = SmolStr::from(at.text());
        let ty = globals.ty(&name);
        self.globals.push((name.clone(), ty.clone()));
        ty.map(|ty| Value::Relax(Expr::global(name.clone(), ty))).ok_or_else(|| {
            self.report(Rule::UnknownMember, at, format!("`{}` has no function `{name}`", globals.class_name()))
        })
    }

    /// Code that is carried along as text, with the IR that it mentions.
    pub fn opaque(&mut self, at: Place) -> Arc<Opaque> {
        let mut uses = Vec::new();
        for (token, name) in at.source.names(at.span) {
            let member = (token + 2 <= at.span.last).then(|| at.to(Span::of(token + 2)).text());
            let known = if self.in_python() {
                self.read_local(name)
            } else {
                self.scopes.get(name).map(|(_, entry)| entry.value.clone())
            };
            match (known, member) {
                (Some(Value::Module), Some(member)) => uses.push(Symbol::Global(member.into())),
                (Some(value), _) => self.collect_symbols(value, &mut uses),
                (None, Some(member)) if self.cx.globals.is_some_and(|globals| globals.class_name() == name) => {
                    uses.push(Symbol::Global(member.into()));
                }
                (None, _) => {}
            }
        }
        self.relax.reuse.forbid();
        self.trace_opaque(at);
        Arc::new(Opaque { text: at.text().into(), uses })
    }

    fn collect_symbols(&mut self, value: Value, uses: &mut Vec<Symbol>) {
        let mut pending = vec![value];
        let mut visited = rustc_hash::FxHashSet::default();
        while let Some(value) = pending.pop() {
            let mut found = |symbol| uses.push(symbol);
            match &value {
                Value::Prim(scalar) => for_each_use(scalar, found),
                Value::Relax(expr) => for_each_use(expr, found),
                Value::Type(ty) => for_each_use(ty, found),
                Value::Region(region, _) => for_each_use(&**region, found),
                Value::Attr(attr) => for_each_use(&**attr, found),
                Value::Buffer(buffer) => found(Symbol::Buffer(buffer.clone())),
                Value::Tuple(items) | Value::List(items) => pending.extend(items.iter().rev().cloned()),
                Value::Dict(entries) => pending.extend(entries.iter().rev().map(|(_, item)| item.clone())),
                Value::Closure(closure) => pending.extend(closure.seen.iter().rev().map(|(_, item, _)| item.clone())),
                Value::Bound(method) => pending.push(method.0.clone()),
                Value::Ref(id) if !self.python.heap.is_inherited(*id) && visited.insert(*id) => {
                    pending.extend(self.python.heap.contents(*id).into_iter().rev());
                }
                _ => {}
            }
        }
    }

    /// An unknown value as a scalar. One that is only a path into the host's data equals itself.
    pub fn unknown_scalar(&mut self, at: Place) -> PrimExpr {
        // The names of a helper mean nothing outside it.
        let is_path = !self.in_python()
            && at.text().chars().all(|letter| letter.is_alphanumeric() || "_.[]".contains(letter))
            && at.source.names(at.span).all(|(_, name)| self.scopes.local(name).is_none());
        let kind = if is_path {
            PrimKind::Host(at.text().into(), None, Asserted::Nothing)
        } else {
            PrimKind::Opaque(self.opaque(at))
        };
        PrimExpr::new(kind, DType::UNKNOWN)
    }
}

/// The line of a function that holds a range.
fn line_holding(code: Placed, range: TextRange) -> Option<Placed> {
    if code.line_range().contains_range(range) {
        return Some(code);
    }
    line_holding(code.body().find(|inner| range.start() < inner.end())?, range)
}
