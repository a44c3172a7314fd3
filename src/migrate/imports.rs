//! Converts import statements, and the dotted paths that start at the names which they bind.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;
use smol_str::{SmolStr, format_smolstr};

use super::api::{moved, removed, under};
use super::editor::Editor;
use crate::syntax::ast::{Expr, ExprKind, Import, Span, StatementKind};
use crate::syntax::{Line, Placed, Source};
use crate::text::{TextRange, TextSize, lines, size};
use crate::workspace::Analysis;

struct Binding {
    path: String,
    /// It has an alias, or its name also stands where the path's own last name could not replace it.
    keeps_name: bool,
}

#[derive(Default)]
pub struct Imports {
    bound: FxHashMap<SmolStr, Binding>,
    /// The packages that the converted text mentions.
    needed: IndexSet<&'static str>,
    /// The first import of TVM outside any function.
    first: Option<TextSize>,
}

fn imports_of(line: &Line) -> impl Iterator<Item = &Import> {
    let is_import = line.starts_with("import") || line.starts_with("from");
    let statements = is_import.then(|| line.syntax().ok()).flatten().into_iter().flat_map(|syntax| &syntax.statements);
    statements.flat_map(|statement| if let StatementKind::Import(all) = &statement.kind { &all[..] } else { &[] })
}

/// The whole path that an import names.
fn imported(source: &Source, import: &Import) -> Option<String> {
    let name = source.text(import.name?);
    Some(import.module.map_or(name.into(), |module| format!("{}.{name}", source.text(module))))
}

fn last_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

/// The first token of a dotted path.
fn root(expr: &Expr) -> Option<Span> {
    match &expr.kind {
        ExprKind::Name => Some(expr.span),
        ExprKind::Attribute(base) => root(base),
        _ => None,
    }
}

impl Imports {
    pub fn of(analysis: &Analysis) -> Imports {
        let (mut imports, top) = (Imports::default(), analysis.document.tree().top());
        let mut note = |line: &Line| {
            let source = line.source(0.into());
            for import in imports_of(line) {
                let (Some(path), Some(name)) = (imported(&source, import), import.name) else { continue };
                let is_package = import.module.is_none() && import.alias.is_none();
                let name = source.token(import.alias.unwrap_or(name.first));
                let binding =
                    Binding { path: if is_package { name.into() } else { path }, keeps_name: import.alias.is_some() };
                // A name that stands for two things, in different functions, is left alone.
                let known =
                    imports.bound.entry(name.into()).or_insert(Binding { path: binding.path.clone(), ..binding });
                if known.path != binding.path
                    && known.path.replace("tirx", "tir") != binding.path.replace("tirx", "tir")
                {
                    known.path.clear();
                }
            }
        };
        top.clone().flat_map(|placed| placed.stmt.commented_imports()).for_each(&mut note);
        top.clone().for_each_nested(&mut |placed| note(placed.line()));
        let is_tvm =
            |placed: &Placed| imports_of(placed.line()).next().is_some() && placed.line().text().contains("tvm");
        imports.first = top.clone().find(is_tvm).map(Placed::start);
        // TVM supplies these to a printed program.
        for (name, path) in
            [("T", "tvm.script.tirx"), ("R", "tvm.script.relax"), ("I", "tvm.script.ir"), ("tvm", "tvm")]
        {
            if imports.first.is_none() && !analysis.definitions.is_empty() {
                imports.bound.entry(name.into()).or_insert(Binding { path: path.into(), keeps_name: true });
            }
        }
        let newest = crate::dialect::Dialect::default().release();
        for (name, binding) in imports.bound.iter_mut().filter(|(_, binding)| !binding.keeps_name) {
            if last_name(&moved(&binding.path, newest)) != name {
                top.clone().for_each_nested(&mut |placed| {
                    let source = placed.source();
                    let is_bare =
                        |(token, word)| word == name && (token == source.span().last || source.token(token + 1) != ".");
                    binding.keeps_name |= placed.line().text().contains(name.as_str())
                        && imports_of(placed.line()).next().is_none()
                        && source.names(source.span()).any(is_bare);
                });
            }
        }
        imports
    }

    pub fn has_tvm(&self) -> bool {
        self.bound.values().any(|binding| binding.path.starts_with("tvm"))
    }

    /// What a dotted path that starts at an imported name stands for.
    fn resolve(&self, source: &Source, expr: &Expr) -> Option<(&Binding, String)> {
        let binding = self.bound.get(source.text(root(expr)?)).filter(|binding| binding.path.starts_with("tvm"))?;
        let rest = (expr.span.first + 1..=expr.span.last).map(|token| source.token(token));
        Some((binding, [binding.path.as_str()].into_iter().chain(rest).collect()))
    }

    pub fn member(&self, source: &Source, expr: &Expr) -> Option<SmolStr> {
        let (_, path) = self.resolve(source, expr)?;
        match namespace(&path) {
            Some((letter, rest)) => Some(format_smolstr!("{letter}{rest}")),
            None => (path == "tvm.script.ir_module").then(|| "I.ir_module".into()),
        }
    }

    /// The name that `T`, `R` or `I` has in the converted text.
    pub fn alias(&self, letter: &str) -> Option<&str> {
        let all = self.bound.iter().filter(|(_, binding)| namespace(&binding.path) == Some((letter, "")));
        let new = all.map(|(name, binding)| if name == "tir" && !binding.keeps_name { "tirx" } else { name.as_str() });
        new.min_by_key(|name| (*name != letter, *name))
    }
}

/// `T`, `R` or `I`, and the rest of the path.
fn namespace(path: &str) -> Option<(&'static str, &str)> {
    let within = ["tvm.script.parser.", "tvm.script.ir_builder.", "tvm.script."]
        .iter()
        .find_map(|start| path.strip_prefix(start))?;
    [("tir", "T"), ("tirx", "T"), ("relax", "R"), ("ir", "I")]
        .iter()
        .find_map(|(name, letter)| Some((*letter, under(within, name)?)))
}

impl Editor<'_> {
    /// Converts a dotted path, and says whether it starts at an imported name of TVM's.
    pub fn imported_path(&mut self, source: &Source, expr: &Expr) -> bool {
        let Some((binding, old)) = self.imports.resolve(source, expr) else { return false };
        let (first, base) = (source.range(Span::of(expr.span.first)), moved(&binding.path, self.version));
        let name = if binding.keeps_name { source.token(expr.span.first) } else { last_name(&base) }.to_string();
        if namespace(&old).is_some_and(|(_, rest)| old.len() - rest.len() == binding.path.len()) {
            if name != source.token(expr.span.first) {
                self.replace(first, name);
            }
            return true;
        }
        if let Some(reason) = removed(&old, self.version).filter(|_| removed(&binding.path, self.version).is_none()) {
            self.leave(source.range(expr.span), reason);
        }
        let new = moved(&old, self.version);
        let text = under(&new, &base).map_or_else(|| new.clone(), |rest| name + rest);
        if under(&new, &base).is_none() {
            self.imports.needed.extend(["tvm", "tvm_ffi"].into_iter().find(|package| under(&new, package).is_some()));
        }
        if text != source.text(expr.span).split_whitespace().collect::<String>() {
            self.rewrite(source, source.range(expr.span), text);
        }
        true
    }

    /// The statements that take the place of one, if it changes.
    fn converted_import(&self, source: &Source, imports: &[Import]) -> Option<Vec<String>> {
        let (mut by_module, mut is_changed) = (IndexMap::<Option<String>, Vec<String>>::new(), false);
        for import in imports {
            let old = imported(source, import).or_else(|| Some(format!("{}.*", source.text(import.module?))))?;
            let new = moved(&old, self.version);
            is_changed |= new != old;
            let (module, name) = match (import.module, new.rsplit_once('.')) {
                (None, _) => (None, new.as_str()),
                (Some(_), Some((module, name))) => (Some(module), name),
                (Some(_), None) => (Some("builtins"), new.as_str()),
            };
            let keeps_name =
                self.imports.bound.get(last_name(&old)).is_none_or(|binding| binding.keeps_name || binding.path != old);
            let alias = import.alias.map(|alias| source.token(alias));
            let alias = alias.or(Some(last_name(&old)).filter(|own| module.is_some() && keeps_name && *own != name));
            by_module
                .entry(module.map(String::from))
                .or_default()
                .push(alias.map_or(name.into(), |alias| format!("{name} as {alias}")));
        }
        let statement = |(module, names): (Option<String>, Vec<String>)| {
            module.map_or(String::new(), |module| format!("from {module} ")) + "import " + &names.join(", ")
        };
        is_changed.then(|| by_module.into_iter().map(statement).collect())
    }

    pub fn import(&mut self, source: &Source, span: Span, imports: &[Import]) {
        let gone = imports.iter().find_map(|import| removed(&imported(source, import)?, self.version));
        gone.into_iter().for_each(|reason| self.leave(source.range(span), reason));
        let Some(statements) = self.converted_import(source, imports) else { return };
        // A list of names keeps its layout if only their module changes.
        let kept = statements.first().filter(|_| statements.len() == 1).and_then(|only| {
            let (module, names) = only.strip_prefix("from ")?.split_once(" import ")?;
            let written = |import: &Import| {
                Some(source.text(Span { last: import.alias.unwrap_or(import.name?.last), ..import.name? }))
            };
            names.split(", ").map(Some).eq(imports.iter().map(written)).then_some((imports.first()?.module?, module))
        });
        match kept {
            Some((old, new)) => self.replace(source.range(old), new),
            None => {
                let separator = if span.first == 0 { self.new_line() } else { "; ".into() };
                self.rewrite(source, source.range(span), statements.join(&separator));
            }
        }
    }

    /// The imports that a printed program has as comments.
    pub fn commented_imports(&mut self, placed: Placed) {
        if placed.stmt.commented_imports().is_empty() {
            return;
        }
        let (document, mut offset) = (&self.analysis.document, placed.lead_start);
        for comment in lines(&document.slice(TextRange::new(offset, placed.start()))) {
            let code = comment.trim_start_matches(['\u{feff}', '#', ' ', '\t']);
            let line = Line::new(code);
            let (source, all) = (line.source(offset + size(comment.len() - code.len())), line.syntax().ok());
            if let Some([statement]) = all.map(|syntax| &syntax.statements[..])
                && let StatementKind::Import(imports) = &statement.kind
                && let Some(statements) = self.converted_import(&source, imports)
            {
                self.replace(source.range(statement.span), statements.join("; "));
            }
            offset += TextSize::of(comment);
        }
    }

    /// Imports the packages that converted paths need.
    pub fn finish_imports(&mut self) {
        let Some(first) = self.imports.first else { return };
        for package in std::mem::take(&mut self.imports.needed) {
            if self.imports.bound.get(package).is_none_or(|binding| binding.path != package) {
                self.statement = TextRange::default();
                self.insert(first, format!("import {package}{}", self.line_end()));
            }
        }
    }
}
