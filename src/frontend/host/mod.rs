//! Walks the Python around the IR, to find the definitions and the values that they capture.

mod arguments;
mod branches;
mod forget;
mod notes;
mod statements;

pub(super) use arguments::parameter_names;
use smol_str::SmolStr;

use crate::diagnostic::{Diagnostic, Rule};
use crate::dialect::{Dialect, Evidence};
use crate::frontend::closure::{Callable, Closure};
use crate::frontend::env::{Host, Position};
use crate::frontend::lowerer::{Context, Lowerer, Mode};
use crate::frontend::namespace::{Namespace, resolve_path};
use crate::frontend::unit::member_name;
use crate::frontend::value::{DefinitionKind, Value};
use crate::ir::Why;
use crate::syntax::ast::{Header, Import, StatementKind};
use crate::syntax::{Holds, Line, Placed, Source, Stmt, Suite, Tree};
use crate::text::{TextRange, TextSize};

const UNKNOWN: Value = Value::Unknown(Why::Host);

/// What evaluating one statement of the host may cost. The whole walk runs on every keystroke.
const STATEMENT_BUDGET: usize = 1 << 15;

/// A module, or a function outside any.
pub struct Site {
    /// The names of the functions and classes around it, then its own.
    pub path: Vec<SmolStr>,
    pub is_module: bool,
    pub check_well_formed: bool,
    /// It is a `@T.jit` function.
    pub is_template: bool,
    /// It stands in `with pytest.raises(...)`.
    pub expects_error: bool,
    pub position: Position,
    /// From its decorator to the end of its last line.
    pub range: TextRange,
    stmts: Vec<Stmt>,
    offset: TextSize,
}

impl Site {
    /// Its decorator and its `def` or `class`.
    pub fn suite(&self) -> Suite<'_> {
        Suite::new(&self.stmts, self.offset)
    }

    pub fn name(&self) -> &str {
        self.path.last().map_or("", |name| name)
    }
}

#[derive(Default)]
pub struct Outline {
    pub host: Host,
    /// In the order of the text.
    pub sites: Vec<Site>,
    pub evidence: Evidence,
    /// Mistakes in the decorators of modules, and misspelt decorators.
    pub diagnostics: Vec<Diagnostic>,
    /// The imports of `tvm.script.tir` that run whenever the file does.
    pub classic_imports: Vec<TextRange>,
}

pub fn outline(tree: &Tree) -> Outline {
    let mut walk = Walk { top: Some(tree.top()), ..Walk::default() };
    if tree.top().any(|placed| placed.stmt.holds.contains(Holds::DECORATOR)) {
        walk.prepare(tree);
        walk.suite(
            tree.top(),
            &Scope { id: 0, for_functions: 0, path: Vec::new(), expects_error: false, is_assumed: false },
        );
        while let Some((function, scope)) = walk.deferred.pop() {
            walk.function(function, scope);
        }
    }
    walk.outline.sites.sort_by_key(|site| site.range.start());
    walk.outline
}

#[derive(Clone)]
struct Scope {
    id: usize,
    /// The scope that functions defined here see. It differs in a class.
    for_functions: usize,
    path: Vec<SmolStr>,
    expects_error: bool,
    /// It runs because of the values that are assumed for the parameters around it.
    is_assumed: bool,
}

#[derive(Default)]
struct Walk<'t> {
    outline: Outline,
    /// Functions that hold definitions. They run after the scope around them has bound all its names.
    deferred: Vec<(Suite<'t>, Scope)>,
    top: Option<Suite<'t>>,
    /// The lines that may call a factory, gathered when the first one is met.
    callers: std::cell::OnceCell<Vec<Placed<'t>>>,
    /// Nothing says where `T` comes from.
    has_no_imports: bool,
}

impl<'t> Walk<'t> {
    fn prepare(&mut self, tree: &Tree) {
        mark_globals(tree.top(), &mut self.outline.host);
        let has_imports = tree.top().any(|placed| {
            (placed.line().starts_with("import") || placed.line().starts_with("from"))
                && !placed.line().text().contains("__future__")
        });
        let commented = || tree.top().flat_map(|placed| placed.stmt.commented_imports());
        self.has_no_imports = !has_imports && commented().next().is_none();
        // TVM supplies these names when it parses a printed program.
        if !has_imports || commented().any(|line| line.text().contains("tvm.script")) {
            for (name, namespace) in [("T", Namespace::TIR), ("R", Namespace::RELAX), ("I", Namespace::IR)] {
                self.outline.host.imply(name, Value::Namespace(namespace));
            }
            for (name, path) in [
                ("tvm", "tvm"),
                ("TypeVar", "typing.TypeVar"),
                ("Axis", "tvm.tirx.layout.Axis"),
                ("metadata", "metadata"),
            ] {
                self.outline.host.imply(name, Value::Path(path.into()));
            }
        }
        for placed in
            tree.top().filter(|placed| placed.line().starts_with("from") || placed.line().starts_with("import"))
        {
            let source = placed.source();
            let is_classic =
                |import: &&Import| resolve_import(&source, import).is_some_and(|found| found.2.contains(Evidence::TIR));
            let names = imports(placed.line()).filter(is_classic).filter_map(|import| import.name);
            self.outline.classic_imports.extend(names.map(|name| source.range(name)));
        }
        for line in commented() {
            let source = line.source(TextSize::new(0));
            for import in imports(line) {
                if let Some((name, value, evidence)) = resolve_import(&source, import) {
                    self.outline.evidence |= if has_imports { Evidence::empty() } else { evidence };
                    self.outline.host.imply(name, value);
                }
            }
        }
    }

    fn lowerer(&self, scope: &Scope) -> Lowerer<'_> {
        let host = &self.outline.host;
        let mut lowerer = Lowerer::new(Context::new(host.at(host.now(scope.id)), Dialect::default()), Mode::Host);
        lowerer.budget = STATEMENT_BUDGET;
        lowerer
    }

    /// A new scope inside the one that functions see.
    fn nested(&mut self, outer: &Scope) -> Scope {
        let id = self.outline.host.add_scope(outer.for_functions);
        Scope { id, for_functions: id, is_assumed: false, ..outer.clone() }
    }

    /// A function that holds definitions, with its decorators.
    fn function(&mut self, group: Suite<'t>, outer: Scope) {
        let Some(function) = group.clone().last() else { return };
        let (arguments, scope) = (self.arguments(group, &outer), self.nested(&outer));
        let source = function.source();
        match function.line().syntax().map(|syntax| &syntax.header) {
            Ok(Some(Header::Def(def))) => {
                def.type_parameters.iter().for_each(|name| self.forget(&scope, source.token(*name)));
                for piece in &def.parameters {
                    for (_, name) in source.names(piece.span).take(1) {
                        let given = arguments.iter().find(|(known, _)| known == name);
                        self.bind(&scope, name, given.map_or(UNKNOWN, |(_, value)| value.clone()), true);
                    }
                }
            }
            _ => source.names(source.span()).for_each(|(_, name)| self.forget_if_unbound(&scope, name)),
        }
        self.suite(function.body(), &scope);
    }

    fn bind(&mut self, scope: &Scope, name: &str, value: Value, is_assumed: bool) {
        let value = match value {
            _ if !value.fits(&mut { STATEMENT_BUDGET }) || !is_capturable(&value) => UNKNOWN,
            Value::Namespace(_) | Value::Path(_) if !is_assumed => value,
            _ if is_assumed || scope.is_assumed => Value::Assumed(value.into()),
            _ => value,
        };
        self.outline.host.bind(scope.id, name, value);
    }

    fn suite(&mut self, mut suite: Suite<'t>, scope: &Scope) {
        while !suite.is_empty() {
            let group = suite.next_decorated();
            let Some(placed) = group.clone().last() else { break };
            match member_name(&group).filter(|_| placed.line().opens_suite()) {
                Some(name) => self.definition(group, placed, name, scope),
                None if placed.line().starts_with("if") => self.conditional(placed, &mut suite, scope),
                None => self.line(placed, scope),
            }
        }
    }

    fn definition(&mut self, group: Suite<'t>, placed: Placed<'t>, name: SmolStr, scope: &Scope) {
        let (stmts, _) = group.parts();
        let path = [&scope.path[..], std::slice::from_ref(&name)].concat();
        let is_class = placed.line().starts_with("class");
        let innermost = stmts.len().checked_sub(2).and_then(|index| group.clone().nth(index));
        let mut lowerer = self.lowerer(scope);
        let decorator = innermost.and_then(|decorator| lowerer.read_decorator(decorator));
        let is_plain = !is_class && decorator.is_none() && placed.line().starts_with("def");
        let callable = match innermost {
            Some(only) if is_plain && stmts.len() == 2 => lowerer.read_macro_decorator(only),
            None if is_plain && !placed.stmt.holds.contains(Holds::DECORATOR) => Some(Callable::Helper),
            _ => None,
        };
        let (evidence, mut diagnostics) = (lowerer.evidence, std::mem::take(&mut lowerer.diagnostics));
        drop(lowerer);
        // A function reports on its own decorator.
        diagnostics.retain(|found| if decorator.is_some() { is_class } else { found.rule == Rule::UnknownMember });
        self.outline.diagnostics.extend(diagnostics);
        // A method is not called by its bare name.
        if let Some(kind) = callable.filter(|_| scope.id == scope.for_functions) {
            self.outline.evidence |= evidence;
            return self.bind(scope, &name, Closure::of_host(placed, kind, scope.id), false);
        }
        match (decorator, innermost) {
            _ if self.has_no_imports && is_tilelang(placed) => {}
            (Some(decorator), Some(first)) if (decorator.kind == DefinitionKind::Module) == is_class => {
                self.outline.evidence |= evidence;
                let seen_from = if decorator.is_template { self.specialize(placed, &name, scope) } else { scope.id };
                self.outline.sites.push(Site {
                    path,
                    is_module: is_class,
                    check_well_formed: decorator.check_well_formed,
                    is_template: decorator.is_template,
                    expects_error: scope.expects_error,
                    position: self.outline.host.now(seen_from),
                    range: TextRange::new(first.start(), placed.end()),
                    stmts: stmts[stmts.len() - 2..].to_vec(),
                    offset: first.lead_start,
                });
            }
            _ if !placed.stmt.holds.contains(Holds::DECORATOR) => {}
            _ if is_class => self.class(placed, Scope { path, ..scope.clone() }),
            _ => self.deferred.push((group, Scope { path, ..scope.clone() })),
        }
        self.forget(scope, &name);
    }

    /// An ordinary class. TVMScript in it sees the class's names in annotations but not in bodies, so they are
    /// left unknown.
    fn class(&mut self, class: Placed<'t>, mut scope: Scope) {
        scope.id = self.outline.host.add_scope(scope.id);
        let mut members = class.body();
        while !members.is_empty() {
            let group = members.next_decorated();
            match (group.clone().last(), member_name(&group)) {
                (Some(placed), Some(name)) if placed.line().opens_suite() => {
                    self.definition(group, placed, name, &scope)
                }
                (Some(placed), _) => self.forget_targets(placed, &scope),
                (None, _) => {}
            }
        }
    }
}

/// Whether a value means the same in every function that captures it. A variable made in host code does not.
pub(super) fn is_capturable(value: &Value) -> bool {
    match value {
        Value::Prim(scalar) => !scalar.has_unknown_part() && is_closed(scalar),
        Value::Attr(attr) => matches!(**attr, crate::ir::Attr::Call(..)) && is_closed(&**attr),
        Value::Closure(closure) => {
            closure.seen.iter().all(|(_, item, _)| matches!(item, Value::Unknown(_)) || is_capturable(item))
        }
        Value::Tuple(items) | Value::List(items) => items.iter().all(is_capturable),
        Value::Dict(entries) => entries.iter().all(|(_, item)| is_capturable(item)),
        Value::Type(ty) => !crate::ir::walk::uses_var(ty, |_| true) && ty.unknown().is_none(),
        Value::Relax(value) => matches!(value, crate::ir::relax::Expr::Const(_)),
        Value::Buffer(_)
        | Value::Region(..)
        | Value::Frame(_)
        | Value::MatchCast(_)
        | Value::Bound(_)
        | Value::Meta(_)
        | Value::Unknown(_)
        | Value::Slice(_) => false,
        _ => true,
    }
}

fn is_closed(node: &impl crate::ir::walk::Node) -> bool {
    let mut is_closed = true;
    crate::ir::walk::for_each_use(node, |_| is_closed = false);
    is_closed
}

fn reads_assumption(lowerer: &Lowerer) -> bool {
    lowerer.captured.iter().any(|(_, value)| matches!(value, Some(Value::Assumed(_))))
}

/// TileLang has a `T.prim_func` too, and launches every kernel with `T.Kernel`.
fn is_tilelang(function: Placed) -> bool {
    function.body().any(|placed| placed.line().starts_with("with") && placed.line().text().contains("T.Kernel("))
}

fn imports(line: &Line) -> impl Iterator<Item = &Import> {
    let statements = line.syntax().into_iter().flat_map(|syntax| &syntax.statements);
    statements
        .flat_map(|statement| if let StatementKind::Import(imports) = &statement.kind { &imports[..] } else { &[] })
}

/// The name that an import binds, with its value. `None` for `import *`.
pub(super) fn resolve_import<'s>(source: &Source<'s>, import: &Import) -> Option<(&'s str, Value, Evidence)> {
    let name = import.name?;
    let path = match (import.module, import.alias) {
        (Some(module), _) => format!("{}.{}", source.text(module), source.text(name)),
        (None, Some(_)) => source.text(name).into(),
        (None, None) => source.token(name.first).into(),
    };
    let (value, evidence) = resolve_path(&path);
    Some((source.token(import.alias.unwrap_or(name.first)), value, evidence))
}

fn mark_globals(suite: Suite, host: &mut Host) {
    for placed in suite.filter(|placed| placed.stmt.holds.contains(Holds::GLOBAL)) {
        if placed.body().is_empty() {
            let source = placed.source();
            source.names(source.span()).for_each(|(_, name)| host.mark_volatile(name));
        }
        mark_globals(placed.body(), host);
    }
}
