//! The evaluator's state, and what every part of it needs: names, origins and reports.

use std::collections::VecDeque;
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::args::Place;
use super::closure::Expansion;
use super::env::Env;
use super::scope::{ScopeKind, Scopes};
use super::script::Driver;
use super::trace::{Trace, Watch};
use super::value::{Eval, Value};
use super::{relax, tir};
use crate::diagnostic::{Diagnostic, Rule};
use crate::dialect::{Dialect, Evidence};
use crate::ir::relax::Expr;
use crate::ir::walk::for_each_use;
use crate::ir::{DType, LineId, Naming, Opaque, Origin, PrimExpr, PrimKind, Symbol, Type, Var, Why};
use crate::syntax::ast::Span;
use crate::text::{TextRange, TextSize, nearest};

/// Elements that host-side loops and repetitions may produce in one function.
const BUDGET: usize = 1 << 20;

/// The size of the largest value that may be passed on or named, which keeps expressions shallow.
const LARGEST_VALUE: usize = 1 << 10;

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
    /// Keep captured numbers symbolic, as an edit needs.
    pub holds_constants: bool,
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
            holds_constants: false,
            remembers: false,
            check_well_formed: true,
            probe: None,
            watch: None,
        }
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
    /// Set while the tests of a file are followed.
    pub test: Option<Box<super::pytest::State<'a>>>,
    pub expansion: Option<Expansion>,
    /// The host's scope that the function being followed was defined in.
    pub home: Option<usize>,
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
            test: None,
            expansion: None,
            home: None,
            expanded: Default::default(),
            budget: BUDGET,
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

    pub fn emit(&mut self, mut diagnostic: Diagnostic) -> Why {
        if let Some(Expansion { range, callee, .. }) = &self.expansion {
            // The lines that are left out may have bound what a later one misses.
            if self.budget == 0 {
                return Why::Budget;
            }
            diagnostic = Diagnostic::new(diagnostic.rule, *range, format!("in `{callee}`: {}", diagnostic.message));
        }
        if self.speculative == 0 || matches!(diagnostic.rule, Rule::Syntax | Rule::UndefinedName | Rule::UnknownMember)
        {
            self.diagnostics.push(diagnostic);
            return Why::Reported;
        }
        Why::Host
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
        if self
            .cx
            .probe
            .is_some_and(|probe| self.probed.is_none() && self.expansion.is_none() && at.range().contains(probe))
        {
            self.probed = Some(Probed { range: at.range(), value: value.clone() });
        }
    }

    /// Binds the name that stands at `at`.
    pub fn bind(&mut self, at: Place, value: Value) {
        self.note(at, &value);
        self.trace_binding(at, &value);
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
            None if let Some(test) = &self.test => return test.get(name),
            None => (0, self.capture(name)?),
        };
        self.relax.reuse.note_read(name, position, &value);
        Some(value)
    }

    fn capture(&mut self, name: &str) -> Option<Value> {
        let value = if self.home.is_none() && self.cx.globals.is_some_and(|globals| globals.class_name() == name) {
            Value::Module
        } else {
            let key = self.home.map_or_else(|| name.into(), |home| Env::key(name, home));
            let found = self.cx.env.get_by_key(&key);
            self.captured.push((key, found.clone()));
            match found? {
                Value::TypeVar(_) if self.mode != Mode::Host && self.home.is_some() => Value::Unknown(Why::Host),
                Value::TypeVar(_) if self.mode != Mode::Host => {
                    self.evidence |= Evidence::TY;
                    Value::of_var(&self.new_var(name.into(), Type::Prim(DType::INT64), Naming::Generic))
                }
                value if !self.cx.holds_constants => value.bare().clone(),
                // Its name means something else where the definition stands.
                value if self.home.is_some() && can_be_held(&value) && !self.cx.env.still_gives(name, Some(&value)) => {
                    Value::Unknown(Why::Host)
                }
                value => held(name.into(), value),
            }
        };
        self.scopes.capture(name.into(), value.clone());
        Some(value)
    }

    pub fn read_name(&mut self, at: Place) -> Eval<Value> {
        let name = at.text();
        let found = self.lookup(name);
        self.trace_use(at, false);
        if let (None, Some(test)) = (&found, &mut self.test) {
            return test.undefined(at);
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
            match (self.scopes.get(name).map(|(_, entry)| &entry.value), member) {
                (Some(Value::Module), Some(member)) => uses.push(Symbol::Global(member.into())),
                (Some(value), _) => collect_symbols(value, &mut uses),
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

    /// An unknown value as a scalar. One that is only a path into the host's data equals itself.
    pub fn unknown_scalar(&mut self, at: Place) -> PrimExpr {
        let is_path = at.text().chars().all(|letter| letter.is_alphanumeric() || "_.[]".contains(letter))
            && at.source.names(at.span).all(|(_, name)| self.scopes.local(name).is_none());
        let kind = if is_path { PrimKind::Host(at.text().into(), None) } else { PrimKind::Opaque(self.opaque(at)) };
        PrimExpr::new(kind, DType::UNKNOWN)
    }
}

fn collect_symbols(value: &Value, uses: &mut Vec<Symbol>) {
    match value {
        Value::Prim(scalar) => for_each_use(scalar, |symbol| uses.push(symbol)),
        Value::Relax(expr) => for_each_use(expr, |symbol| uses.push(symbol)),
        Value::Type(ty) => for_each_use(ty, |symbol| uses.push(symbol)),
        Value::Region(region, _) => for_each_use(&**region, |symbol| uses.push(symbol)),
        Value::Buffer(buffer) => uses.push(Symbol::Buffer(buffer.clone())),
        Value::Tuple(items) | Value::List(items) => items.iter().for_each(|item| collect_symbols(item, uses)),
        Value::Dict(entries) => entries.iter().for_each(|(_, item)| collect_symbols(item, uses)),
        Value::Closure(closure) => closure.seen.iter().for_each(|(_, item, _)| collect_symbols(item, uses)),
        Value::Bound(method) => collect_symbols(&method.0, uses),
        Value::Attr(attr) => for_each_use(&**attr, |symbol| uses.push(symbol)),
        _ => {}
    }
}

/// A captured value with each number in it replaced by the text that names it.
fn held(text: SmolStr, value: Value) -> Value {
    let items = |items: &[Value]| {
        items.iter().enumerate().map(|(index, item)| held(format_smolstr!("{text}[{index}]"), item.clone())).collect()
    };
    match &value {
        Value::Int(number) => Value::Prim(PrimExpr::new(PrimKind::Host(text, Some(*number)), DType::HOST_INT)),
        // No value is today's when the function is called with several.
        Value::Assumed(inner) => match &**inner {
            Value::Int(_) => Value::Prim(PrimExpr::new(PrimKind::Host(text, None), DType::HOST_INT)),
            _ => Value::Unknown(Why::Host),
        },
        Value::Bool(_) | Value::Float(_) | Value::Prim(_) => Value::Unknown(Why::Host),
        Value::Dict(entries) if entries.iter().any(|(_, item)| can_be_held(item)) => Value::Unknown(Why::Host),
        Value::Relax(Expr::Const(constant)) if constant.reference.is_none() => Value::Unknown(Why::Host),
        Value::Tuple(inner) => Value::Tuple(items(inner)),
        Value::List(inner) => Value::List(items(inner)),
        _ => value,
    }
}

/// Whether holding a captured value symbolic changes it.
pub fn can_be_held(value: &Value) -> bool {
    !held(SmolStr::default(), value.clone()).is(value)
}
