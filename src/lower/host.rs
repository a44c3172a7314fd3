//! Walks the Python around the IR, to find the definitions and the values that they capture.

use smol_str::SmolStr;

use super::args::Place;
use super::env::{Host, Position};
use super::lowerer::{Context, Lowerer, Mode};
use super::namespace::{Namespace, resolve_path};
use super::unit::member_name;
use super::value::{DefinitionKind, Value};
use crate::diagnostic::{Diagnostic, Rule};
use crate::dialect::{Dialect, Evidence};
use crate::ir::Why;
use crate::syntax::ast::{Expr, ExprKind, Header, Import, Statement, StatementKind};
use crate::syntax::{Holds, Line, Placed, Source, Stmt, Suite, Tree};
use crate::text::{TextRange, TextSize};

const UNKNOWN: Value = Value::Unknown(Why::Host);

/// A module, or a function outside any.
pub struct Site {
    /// The names of the functions and classes around it, then its own.
    pub path: Vec<SmolStr>,
    pub is_module: bool,
    pub check_well_formed: bool,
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
}

pub fn outline(tree: &Tree) -> Outline {
    let mut walk = Walk::default();
    if tree.top().any(|placed| placed.stmt.holds.contains(Holds::DECORATOR)) {
        walk.prepare(tree);
        walk.suite(tree.top(), &Scope { id: 0, for_functions: 0, path: Vec::new() });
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
}

#[derive(Default)]
struct Walk<'t> {
    outline: Outline,
    /// Functions that hold definitions. They run after the scope around them has bound all its names.
    deferred: Vec<(Placed<'t>, Scope)>,
}

impl<'t> Walk<'t> {
    fn prepare(&mut self, tree: &Tree) {
        mark_globals(tree.top(), &mut self.outline.host);
        let has_imports = tree.top().any(|placed| {
            (placed.line().starts_with("import") || placed.line().starts_with("from"))
                && !placed.line().text().contains("__future__")
        });
        let commented = || tree.top().flat_map(|placed| placed.stmt.commented_imports());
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
        Lowerer::new(Context::new(host.at(host.now(scope.id)), Dialect::default()), Mode::Host)
    }

    fn forget(&mut self, scope: &Scope, name: &str) {
        self.outline.host.bind(scope.id, name, UNKNOWN);
    }

    fn function(&mut self, function: Placed<'t>, mut scope: Scope) {
        scope.id = self.outline.host.add_scope(scope.for_functions);
        scope.for_functions = scope.id;
        let source = function.source();
        match function.line().syntax().map(|syntax| &syntax.header) {
            Ok(Some(Header::Def(def))) => {
                def.type_parameters.iter().for_each(|name| self.forget(&scope, source.token(*name)));
                for piece in &def.parameters {
                    source.names(piece.span).take(1).for_each(|(_, name)| self.forget(&scope, name));
                }
            }
            _ => source.names(source.span()).for_each(|(_, name)| self.forget_if_unbound(&scope, name)),
        }
        self.suite(function.body(), &scope);
    }

    fn forget_if_unbound(&mut self, scope: &Scope, name: &str) {
        let host = &self.outline.host;
        if !matches!(
            host.at(host.now(scope.id)).get(name),
            Some(Value::Namespace(_) | Value::Path(_) | Value::Builtin(_))
        ) {
            self.forget(scope, name);
        }
    }

    fn suite(&mut self, mut suite: Suite<'t>, scope: &Scope) {
        while !suite.is_empty() {
            let group = suite.next_decorated();
            let Some(placed) = group.clone().last() else { break };
            match member_name(&group).filter(|_| placed.line().opens_suite()) {
                Some(name) => self.definition(group, placed, name, scope),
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
        let (evidence, mut diagnostics) = (lowerer.evidence, std::mem::take(&mut lowerer.diagnostics));
        drop(lowerer);
        // A function reports on its own decorator.
        diagnostics.retain(|found| if decorator.is_some() { is_class } else { found.rule == Rule::UnknownMember });
        self.outline.diagnostics.extend(diagnostics);
        match (decorator, innermost) {
            (Some(decorator), Some(first)) if (decorator.kind == DefinitionKind::Module) == is_class => {
                self.outline.evidence |= evidence;
                let (stmts, offset) = (stmts[stmts.len() - 2..].to_vec(), first.lead_start);
                let (position, range) = (self.outline.host.now(scope.id), TextRange::new(first.start(), placed.end()));
                let check_well_formed = decorator.check_well_formed;
                self.outline.sites.push(Site {
                    path,
                    is_module: is_class,
                    check_well_formed,
                    position,
                    range,
                    stmts,
                    offset,
                });
            }
            _ if !placed.stmt.holds.contains(Holds::DECORATOR) => {}
            _ if is_class => self.class(placed, Scope { path, ..scope.clone() }),
            _ => self.deferred.push((placed, Scope { path, ..scope.clone() })),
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

    fn line(&mut self, placed: Placed<'t>, scope: &Scope) {
        let source = placed.source();
        match placed.line().syntax() {
            Ok(syntax) if syntax.header.is_none() => {
                syntax.statements.iter().for_each(|statement| self.statement(&source, statement, scope));
                self.suite(placed.body(), scope);
            }
            Ok(syntax) if matches!(syntax.header, Some(Header::With(_))) => {
                self.forget_header_targets(placed, scope);
                syntax.statements.iter().for_each(|statement| self.statement(&source, statement, scope));
                self.suite(placed.body(), scope);
            }
            // It may run once, never or many times.
            parsed => {
                self.forget_header_targets(placed, scope);
                if placed.line().starts_with("for") || placed.line().starts_with("while") {
                    placed.body().for_each_nested(&mut |inner| self.forget_targets(inner, scope));
                }
                let before = self.outline.host.now(scope.id);
                parsed
                    .iter()
                    .flat_map(|syntax| &syntax.statements)
                    .for_each(|statement| self.statement(&source, statement, scope));
                self.suite(placed.body(), scope);
                for name in self.outline.host.bound_since(before) {
                    let host = &self.outline.host;
                    let (old, new) = (host.at(before).get(&name), host.at(host.now(scope.id)).get(&name));
                    // An import holds even if it is guarded: without it, the code that needs it does not run.
                    let keeps = |value: &Option<Value>| matches!(value, Some(Value::Namespace(_) | Value::Path(_)));
                    match (keeps(&old), keeps(&new)) {
                        (_, true) => {}
                        (true, false) => self.outline.host.bind(scope.id, &name, old.unwrap_or(UNKNOWN)),
                        (false, false) => self.forget(scope, &name),
                    }
                }
            }
        }
    }

    fn forget_header_targets(&mut self, placed: Placed, scope: &Scope) {
        let source = placed.source();
        let mut forget = |target: &Expr| {
            target.bound_names(&mut |name| self.outline.host.bind(scope.id, source.token(name), UNKNOWN))
        };
        match placed.line().syntax().map(|syntax| &syntax.header) {
            Ok(Some(Header::For { target, .. })) => forget(target),
            Ok(Some(Header::With(items))) => items.iter().filter_map(|item| item.target.as_ref()).for_each(forget),
            Ok(Some(Header::Other)) | Err(_) => {
                source.names(source.span()).for_each(|(_, name)| self.forget_if_unbound(scope, name))
            }
            _ => self.forget_walrus_targets(&source, scope),
        }
    }

    fn forget_walrus_targets(&mut self, source: &Source, scope: &Scope) {
        for (name, _) in source.words().zip(source.words().skip(1)).filter(|(_, next)| *next == ":=") {
            self.forget(scope, name);
        }
    }

    /// Makes unknown whatever a line assigns or may mutate, without running it.
    fn forget_targets(&mut self, placed: Placed, scope: &Scope) {
        let source = placed.source();
        if placed.line().opens_suite() || placed.line().is_decorator() {
            return;
        }
        for statement in placed.line().syntax().iter().flat_map(|syntax| &syntax.statements) {
            for target in targets(statement) {
                target.bound_names(&mut |name| self.forget(scope, source.token(name)));
            }
            self.forget_mutated(&source, statement, scope);
        }
    }

    /// A list or dict that a statement calls a method on, stores into or hands to a bare call may change.
    fn forget_mutated(&mut self, source: &Source, statement: &Statement, scope: &Scope) {
        let stores = targets(statement).iter().any(|target| matches!(target.kind, ExprKind::Subscript(..)));
        let is_bare =
            matches!(statement.kind, StatementKind::Expr(_) | StatementKind::Other | StatementKind::Augmented { .. });
        for (token, name) in source.names(statement.span) {
            let host = &self.outline.host;
            let has_method = token < statement.span.last && source.token(token + 1) == ".";
            if (stores || is_bare || has_method)
                && matches!(host.at(host.now(scope.id)).get(name), Some(Value::List(_) | Value::Dict(_)))
            {
                self.forget(scope, name);
            }
        }
    }

    fn statement(&mut self, source: &Source, statement: &Statement, scope: &Scope) {
        let mut bound: Vec<(&str, Value)> = Vec::new();
        let mut lowerer = self.lowerer(scope);
        let mut assign = |lowerer: &mut Lowerer, target, value| {
            lowerer.unpack(source, target, value, &mut |_, name, share| bound.push((name.text(), share.value)));
        };
        match &statement.kind {
            StatementKind::Assign { value, .. } | StatementKind::Annotated { value: Some(value), .. } => {
                let value = lowerer.eval(source, value);
                targets(statement).iter().for_each(|target| assign(&mut lowerer, target, value.clone()));
            }
            StatementKind::Augmented { target, operator, value } => {
                let (mut old, value) = (lowerer.eval(source, target), lowerer.eval(source, value));
                old.value = lowerer.binary(*operator, &old, &value, Place { source, span: statement.span }).into();
                assign(&mut lowerer, target, old);
            }
            _ => {}
        }
        drop(lowerer);
        if let StatementKind::Import(imports) = &statement.kind {
            for import in imports {
                match resolve_import(source, import) {
                    Some((name, value, evidence)) => {
                        self.outline.evidence |= evidence;
                        bound.push((name, value));
                    }
                    None => self.outline.host.open(scope.id),
                }
            }
        }
        self.forget_mutated(source, statement, scope);
        self.forget_walrus_targets(source, scope);
        for (name, value) in bound {
            self.outline.host.bind(scope.id, name, if is_capturable(&value) { value } else { UNKNOWN });
        }
    }
}

/// Whether a value means the same in every function that captures it. A variable made in host code does not.
fn is_capturable(value: &Value) -> bool {
    match value {
        Value::Prim(scalar) => scalar.kind().is_none() && scalar.as_var().is_none(),
        Value::Tuple(items) | Value::List(items) => items.iter().all(is_capturable),
        Value::Dict(entries) => entries.iter().all(|(_, item)| is_capturable(item)),
        Value::Type(ty) => !crate::ir::walk::uses_var(ty, |_| true) && ty.unknown().is_none(),
        Value::Relax(value) => matches!(value, crate::ir::relax::Expr::Const(_)),
        Value::Buffer(_)
        | Value::Region(..)
        | Value::Frame(_)
        | Value::MatchCast(_)
        | Value::Closure(_)
        | Value::Meta(_)
        | Value::Unknown(_)
        | Value::Slice(_) => false,
        _ => true,
    }
}

fn targets(statement: &Statement) -> &[Expr] {
    match &statement.kind {
        StatementKind::Assign { targets, .. } => targets,
        StatementKind::Annotated { target, .. } | StatementKind::Augmented { target, .. } => {
            std::slice::from_ref(target)
        }
        _ => &[],
    }
}

fn imports(line: &Line) -> impl Iterator<Item = &Import> {
    let statements = line.syntax().into_iter().flat_map(|syntax| &syntax.statements);
    statements
        .flat_map(|statement| if let StatementKind::Import(imports) = &statement.kind { &imports[..] } else { &[] })
}

/// The name that an import binds, with its value. `None` for `import *`.
fn resolve_import<'s>(source: &Source<'s>, import: &Import) -> Option<(&'s str, Value, Evidence)> {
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
