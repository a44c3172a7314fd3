//! Lowers one function, or one other member of a module.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::args::Place;
use super::constants::Constant;
use super::decorator::Decoration;
use super::env::Env;
use super::lowerer::{Context, Globals, Lowerer, Mode, Probed};
use super::python::{File, Read};
use super::relax::Memo;
use super::trace::Trace;
use super::value::{Decorator, DefinitionKind, Value};
use crate::diagnostic::Diagnostic;
use crate::dialect::Evidence;
use crate::ir::{Attrs, Definition, LineId, Opaque, Origin, Type, Why, equal};
use crate::kernel::effects::is_pure_kernel;
use crate::syntax::ast::{ExprKind, StatementKind};
use crate::syntax::{Placed, Suite};
use crate::text::{TextRange, TextSize};

#[derive(Clone)]
pub enum Item {
    Definition(Definition),
    Attrs(Attrs),
    GlobalInfos(Attrs),
    /// A docstring, or a statement that cannot be followed.
    Other,
}

/// The result of lowering. Its ranges count from its own first token, so it stays valid when text above it moves.
pub struct Unit {
    pub item: Item,
    /// The type by which later members of the module know it.
    pub ty: Type,
    pub diagnostics: Vec<Diagnostic>,
    /// Filled in when they are first asked for.
    pub warnings: OnceLock<Vec<Diagnostic>>,
    pub slow_warnings: OnceLock<Vec<Diagnostic>>,
    /// The accesses out of bounds, where no other warning is wanted.
    pub bounds: OnceLock<Vec<Diagnostic>>,
    pub evidence: Evidence,
    pub lines: Vec<(LineId, TextSize)>,
    starts: OnceLock<FxHashMap<LineId, TextSize>>,
    /// Each host name that its own text looked up, with the answer.
    pub captured: Vec<(SmolStr, Option<Value>)>,
    /// What else it took from the host: objects, the names of its helpers, and other files.
    reads: Vec<Read>,
    reads_constants: bool,
    /// Filled in only when it is lowered for an edit.
    pub constants: Vec<Constant>,
    /// It has changed an object that later code of the host may read.
    pub changes_host: bool,
    /// The names of the host that a helper or macro has read, and whose values are not known.
    pub unknown_elsewhere: Vec<SmolStr>,
    /// The first expression that could not be followed.
    pub first_unknown: Option<(TextRange, SmolStr)>,
    /// The mistakes on the lines of its helpers and macros. Their ranges count from the start of their files.
    pub elsewhere: Vec<(Arc<File>, Diagnostic)>,
    globals: Vec<(SmolStr, Option<Type>)>,
    memo: Memo,
    /// Its range counts from the start of the file.
    pub probed: Option<Probed>,
    pub trace: Option<Box<Trace>>,
}

impl Unit {
    pub fn definition(&self) -> Option<&Definition> {
        if let Item::Definition(definition) = &self.item { Some(definition) } else { None }
    }

    pub fn locate(&self, origin: Origin) -> Option<TextRange> {
        const SHORT: usize = 32;
        let line = origin.line?;
        let start = match self.lines.len() {
            ..SHORT => &self.lines.iter().find(|(own, _)| *own == line)?.1,
            _ => self.starts.get_or_init(|| self.lines.iter().rev().copied().collect()).get(&line)?,
        };
        Some(origin.range + *start)
    }

    /// The members of its module that it mentions.
    pub fn callees(&self) -> impl Iterator<Item = &str> {
        self.globals.iter().map(|(name, _)| name.as_str())
    }

    /// Whether the host still gives the answers that it read.
    pub fn agrees_with_host(&self, env: Env) -> bool {
        self.captured.iter().all(|(name, seen)| env.still_gives(name, seen.as_ref())) && self.agrees_with_heap(env)
    }

    /// The same, apart from the names that it has captured.
    pub fn agrees_with_heap(&self, env: Env) -> bool {
        self.reads.iter().all(|read| env.still_holds(read))
    }

    /// Whether the module's other members still have the types that it read.
    pub fn agrees_with_module(&self, globals: &dyn Globals) -> bool {
        self.globals.iter().all(|(name, seen)| same_global(seen.as_ref(), globals.ty(name).as_ref()))
    }

    /// Whether lowering it for an edit would give another result.
    pub fn captures_constants(&self) -> bool {
        self.reads_constants
    }
}

pub fn same_global(seen: Option<&Type>, now: Option<&Type>) -> bool {
    match (seen, now) {
        (Some(Type::Func(seen)), Some(Type::Func(now))) if Arc::ptr_eq(seen, now) => true,
        (Some(seen), Some(now)) => equal::same(seen, now),
        (seen, now) => seen.is_none() && now.is_none(),
    }
}

/// The name that a `def`, a `class` or a plain assignment binds, even if its line is broken.
pub fn member_name(group: &Suite) -> Option<SmolStr> {
    let text = group.parts().0.last()?.line.text();
    let word_end =
        |text: &str| text.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap_or(text.len());
    let (first, rest) = text.trim_start_matches("async ").split_at(word_end(text.trim_start_matches("async ")));
    let rest = rest.trim_start();
    let name = match first {
        "def" | "class" => &rest[..word_end(rest)],
        _ if rest.starts_with('=') && !rest.starts_with("==") => first,
        _ => "",
    };
    (!name.is_empty()).then(|| name.into())
}

/// Lowers a statement with its decorators. `previous` is an earlier result for the same function, to reuse from.
pub fn lower(group: Suite, cx: Context, previous: Option<&Unit>) -> Unit {
    let start = group.range().start();
    let mut lowerer = Lowerer::new(cx, Mode::Host);
    if let Some(previous) = previous {
        lowerer.relax.reuse.start_from(&previous.memo);
        lowerer.scopes.reserve(previous.lines.len());
        lowerer.lines.reserve(previous.lines.len());
    }
    let item = lowerer.member_item(group);
    let ty = match &item {
        Item::Definition(Definition::Prim(function)) if function.origin.is_written() => {
            function.ty(cx.globals.and_then(|_| is_pure_kernel(function)))
        }
        Item::Definition(Definition::Relax(function)) if function.origin.is_written() => function.ty(),
        _ => Type::Unknown(Why::Unmodelled),
    };
    let Lowerer { mut diagnostics, mut lines, evidence, captured, globals, probed, trace, relax, .. } = lowerer;
    let relative = |range: &mut TextRange| *range = range.checked_sub(start).unwrap_or_default();
    for diagnostic in &mut diagnostics {
        relative(&mut diagnostic.range);
        diagnostic.related.iter_mut().for_each(|(range, _)| relative(range));
    }
    // A comprehension evaluates its element many times.
    diagnostics.sort_by_key(|diagnostic| (diagnostic.range.start(), diagnostic.range.end(), diagnostic.rule));
    diagnostics.dedup_by_key(|diagnostic| (diagnostic.range, diagnostic.rule));
    lines.iter_mut().for_each(|(_, offset)| *offset -= start);
    let trace = cx.watch.map(|_| Box::new(trace));
    Unit {
        item,
        ty,
        diagnostics,
        warnings: Default::default(),
        slow_warnings: Default::default(),
        bounds: Default::default(),
        evidence,
        lines,
        starts: OnceLock::new(),
        captured,
        reads: lowerer.python.heap.reads,
        reads_constants: lowerer.reads_constants,
        constants: lowerer.constants.into_values().collect(),
        changes_host: lowerer.python.heap.changes_base,
        unknown_elsewhere: lowerer.unknown_elsewhere,
        first_unknown: lowerer.first_unknown.map(|(range, text)| (range.checked_sub(start).unwrap_or_default(), text)),
        elsewhere: lowerer.elsewhere,
        globals,
        memo: relax.reuse.finish(),
        probed,
        trace,
    }
}

/// The type of a function by its signature alone, which is how earlier members of its module know it.
pub fn declared_type(group: Suite, cx: Context) -> Type {
    let mut lowerer =
        Lowerer::new(Context { globals: None, remembers: false, probe: None, watch: None, ..cx }, Mode::Host);
    let declared = lowerer.decorated(&group).and_then(|(decorator, _, placed)| {
        let line = lowerer.begin(placed).ok()?;
        let def = super::statement::as_def(&line)?;
        Some(match decorator.kind {
            DefinitionKind::Prim => lowerer.prim_signature(&line, def, decorator).ty(None),
            _ => lowerer.relax_signature(&line, def).declared_type(decorator.pure),
        })
    });
    declared.unwrap_or(Type::Unknown(Why::Unmodelled))
}

impl Lowerer<'_> {
    /// The decorator of a TVMScript function with its origin, and the function's `def`.
    pub fn decorated<'s>(&mut self, group: &Suite<'s>) -> Option<(Decorator, Origin, Placed<'s>)> {
        let count = group.parts().0.len();
        let (above, def) = (group.clone().nth(count.checked_sub(2)?)?, group.clone().last()?);
        let line = self.begin(above).ok()?;
        let origin = self.origin(line.head());
        let Decoration::Script(decorator) = self.decoration(above) else { return None };
        if decorator.kind == DefinitionKind::Module || !def.line().starts_with("def") {
            return None;
        }
        self.mode = if decorator.kind == DefinitionKind::Prim { Mode::Tir } else { Mode::Relax };
        Some((decorator, origin, def))
    }

    fn member_item(&mut self, group: Suite) -> Item {
        let name = member_name(&group);
        match (self.decorated(&group), group.clone().last()) {
            (Some((decorator, origin, def)), _) => {
                self.cx.check_well_formed &= decorator.check_well_formed || self.cx.globals.is_some();
                let name = name.unwrap_or_default();
                Item::Definition(match decorator.kind {
                    DefinitionKind::Prim => Definition::Prim(self.prim_func(def, name, decorator, origin).into()),
                    _ => Definition::Relax(self.top_function(def, name, decorator, origin).into()),
                })
            }
            (None, Some(placed)) => self.class_statement(placed, name),
            (None, None) => Item::Other,
        }
    }

    fn class_statement(&mut self, placed: Placed, name: Option<SmolStr>) -> Item {
        let line = self.begin(placed);
        if let Some(name) = name {
            let mut uses = Vec::new();
            let mut note = |placed: Placed| {
                uses.extend(
                    placed
                        .source()
                        .words()
                        .map(|word| crate::ir::Symbol::Global(word.trim_matches(['"', '\'']).into())),
                )
            };
            note(placed);
            placed.body().for_each_nested(&mut note);
            return Item::Definition(Definition::Opaque(
                name,
                Arc::new(Opaque { text: placed.line().text().trim_end().into(), uses }),
            ));
        }
        let Ok(line) = line else { return Item::Other };
        let [statement] = &line.syntax.statements[..] else { return Item::Other };
        let StatementKind::Expr(expr @ crate::syntax::ast::Expr { kind: ExprKind::Call(callee, arguments), .. }) =
            &statement.kind
        else {
            return Item::Other;
        };
        let mut value = self.eval(&line.source, expr);
        value.expr = arguments.first().map(|first| &first.value);
        let setter = Place { source: &line.source, span: callee.span }.token(callee.span.last).text();
        match (setter, matches!(value.value, Value::Dict(_)).then(|| self.attrs(&value))) {
            ("module_attrs", Some(Ok(attrs))) => Item::Attrs(attrs),
            ("module_global_infos", Some(Ok(attrs))) => Item::GlobalInfos(attrs),
            _ => Item::Other,
        }
    }
}
