//! What a Python name means, by Python's rules of scope and through imports. Nothing is run for that.

use std::sync::Arc;

use crate::frontend::{
    File, Import, Resolver, absolute_module, bound_names, import_path, is_followed, names_bound_by_line,
};
use crate::ide::mentions::{Kind, Mention, before, in_line};
use crate::syntax::ast::{self, Span, TokenId};
use crate::syntax::{Placed, Source, Suite};
use crate::text::{TextRange, TextSize};

/// How many imports a name is followed through.
const DEPTH: usize = 32;

/// A variable of Python, by the place that binds it first.
#[derive(Clone)]
pub struct Variable {
    pub file: Arc<File>,
    pub range: TextRange,
    pub name: String,
    /// It belongs to a module, and not to a function or class.
    pub is_global: bool,
}

impl Variable {
    /// The last part of the name of its module.
    pub fn module_name(&self) -> &str {
        let path = &self.file.path;
        let named = if self.file.is_package() { path.parent().unwrap_or(path) } else { path };
        named.file_stem().and_then(|stem| stem.to_str()).unwrap_or("")
    }

    pub fn is(&self, other: &Variable) -> bool {
        // The text of a file with a byte-order mark is read with it for an import, and without it by editors.
        self.file.path == other.file.path
            && self.name == other.name
            && (self.is_global && other.is_global || self.range == other.range)
    }
}

#[derive(Clone)]
pub enum Meaning {
    Variable(Variable),
    Module(Arc<File>),
    /// It is bound nowhere in sight, or comes from a package that is not read.
    Foreign,
    /// It is bound in ways that disagree.
    Unsure,
}

impl Meaning {
    pub fn means(&self, variable: &Variable) -> bool {
        matches!(self, Meaning::Variable(own) if own.is(variable))
    }

    fn is(&self, other: &Meaning) -> bool {
        match (self, other) {
            (Meaning::Variable(one), Meaning::Variable(other)) => one.is(other),
            (Meaning::Module(one), Meaning::Module(other)) => one.path == other.path,
            (Meaning::Foreign, Meaning::Foreign) => true,
            _ => false,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Scopes<'a> {
    pub file: &'a Arc<File>,
    pub resolver: Option<&'a dyn Resolver>,
    pub depth: usize,
}

fn opens_scope(placed: Placed) -> bool {
    matches!(placed.source().words().find(|word| *word != "async"), Some("def" | "class"))
}

/// Visits the lines of one scope, which include the headers of the functions and classes in it.
fn for_each_own<'t>(suite: Suite<'t>, visit: &mut impl FnMut(Placed<'t>)) {
    for placed in suite {
        visit(placed);
        if !placed.body().is_empty() && !opens_scope(placed) {
            for_each_own(placed.body(), visit);
        }
    }
}

/// Where the header of a function has a parameter of a name.
fn parameter(header: Placed, name: &str) -> Option<TextRange> {
    let source = header.source();
    source.words().take(2).find(|word| *word == "def")?;
    let mut depth = 0_usize;
    for (word, token) in source.words().zip(0..) {
        match word {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            ":" if depth == 0 => break,
            _ if word == name && depth == 1 => {
                let stars = TokenId::from(matches!(before(&source, token, 1), "*" | "**"));
                if matches!(before(&source, token, 1 + stars), "(" | ",") {
                    return Some(source.range(Span::of(token)));
                }
            }
            _ => {}
        }
    }
    None
}

/// Whether a lambda or a comprehension of a line has a variable of a name.
fn is_bound_inline(placed: Placed, name: &str) -> bool {
    let mut closer = None;
    for word in placed.source().words().skip(1) {
        match word {
            "lambda" => closer = Some(":"),
            "for" => closer = Some("in"),
            _ if Some(word) == closer => closer = None,
            _ if word == name && closer.is_some() => return true,
            _ => {}
        }
    }
    false
}

/// Whether an offset is in a body that stands on its header's line.
fn is_in_own_body(header: Placed, offset: TextSize) -> bool {
    let before = &header.line().text()[..usize::from(offset - header.start())];
    header.body().is_empty() && before.contains(':')
}

/// The lines that set or change a file's `__all__`.
fn export_lines(file: &File) -> Vec<Placed<'_>> {
    let mut found = Vec::new();
    for_each_own(file.tree.top(), &mut |placed| {
        if placed.line().starts_with("__all__") {
            found.push(placed);
        }
    });
    found
}

fn is_declared(body: Suite, keyword: &str, name: &str) -> bool {
    let mut is_found = false;
    for_each_own(body, &mut |placed| {
        is_found |= placed.line().starts_with(keyword) && placed.source().words().any(|word| word == name);
    });
    is_found
}

/// The place where a line binds a name other than by an import.
fn binding_in(placed: Placed, name: &str) -> Option<TextRange> {
    let mut mentions = Vec::new();
    in_line(placed, name, &mut mentions);
    let first = mentions.iter().find(|mention| mention.kind == Kind::Bare)?;
    let mut is_bound = false;
    if opens_scope(placed) {
        bound_names(placed.alone(), &mut |bound| is_bound |= bound == name);
    } else {
        names_bound_by_line(placed, &mut |bound| is_bound |= bound == name);
    }
    is_bound.then_some(first.range)
}

impl Scopes<'_> {
    /// What a name means at an offset of the file.
    pub fn meaning_at(self, offset: TextSize, name: &str) -> Meaning {
        let mut around: Vec<Placed> = Vec::new();
        let mut suite = self.file.tree.top();
        while let Some(placed) = suite.find(|placed| offset < placed.end()) {
            if offset >= placed.line_range().end() {
                if opens_scope(placed) {
                    around.push(placed);
                }
                suite = placed.body();
                continue;
            }
            return match parameter(placed, name) {
                Some(range) if range.contains(offset) => self.variable(range, name, false),
                // The body may be on the same line.
                Some(_) if placed.body().is_empty() => Meaning::Unsure,
                _ if placed.line().starts_with("class") && is_in_own_body(placed, offset) => Meaning::Unsure,
                _ if is_bound_inline(placed, name) => Meaning::Unsure,
                _ => self.meaning_within(&around, name),
            };
        }
        Meaning::Foreign
    }

    fn meaning_within(self, around: &[Placed], name: &str) -> Meaning {
        for (distance, scope) in around.iter().rev().enumerate() {
            if let Some(range) = parameter(*scope, name) {
                return self.variable(range, name, false);
            }
            if is_declared(scope.body(), "global", name) {
                break;
            }
            let is_class = scope.line().starts_with("class");
            // A function does not see the names of the class around it.
            if is_class && distance > 0 || is_declared(scope.body(), "nonlocal", name) {
                continue;
            }
            if let Some(meaning) = self.bound_in(scope.body(), name, false) {
                // Until a class has bound a name, it reads the global.
                let may_be_global = is_class && self.global(name).is_some();
                return if may_be_global { Meaning::Unsure } else { meaning };
            }
        }
        self.global(name).unwrap_or(Meaning::Foreign)
    }

    pub fn global(self, name: &str) -> Option<Meaning> {
        self.bound_in(self.file.tree.top(), name, true)
    }

    fn variable(self, range: TextRange, name: &str, is_global: bool) -> Meaning {
        Meaning::Variable(Variable { file: self.file.clone(), range, name: name.into(), is_global })
    }

    /// What a scope binds a name to, if it does.
    fn bound_in(self, scope: Suite, name: &str, is_global: bool) -> Option<Meaning> {
        let mut first: Option<TextRange> = None;
        let mut meanings: Vec<Meaning> = Vec::new();
        for_each_own(scope, &mut |placed| {
            if placed.line().imports().next().is_some() {
                meanings.extend(placed.line().imports().filter_map(|written| self.bound_by(placed, written, name)));
            } else if first.is_none() && placed.line().text().contains(name) {
                first = binding_in(placed, name);
            }
        });
        meanings.extend(first.map(|range| self.variable(range, name, is_global)));
        let last = meanings.pop()?;
        Some(if meanings.iter().all(|other| other.is(&last)) { last } else { Meaning::Unsure })
    }

    /// What an import binds a name to, if it binds that name.
    fn bound_by(self, placed: Placed, written: &ast::Import, name: &str) -> Option<Meaning> {
        let source = placed.source();
        if let Some((bound, import)) = import_path(self.file, &source, written) {
            return (bound == name).then(|| self.imported(&import));
        }
        let module = self.module(&absolute_module(self.file, source.text(written.module?)))?;
        let all = export_lines(&module);
        let is_listed = |all: &Placed| all.source().words().any(|word| word.trim_matches(['"', '\'']) == name);
        let is_plain = self.inside(&module)?.has_plain_exports();
        if !all.iter().any(is_listed) && (name.starts_with('_') || !all.is_empty() && is_plain) {
            return None;
        }
        self.inside(&module)?.global(name)
    }

    /// Whether all that the file's `__all__` holds is written out as strings.
    pub fn has_plain_exports(self) -> bool {
        let is_plain = |(_, name): (_, &str)| matches!(name, "__all__" | "append" | "extend");
        export_lines(self.file).iter().map(|line| line.source()).all(|source| source.names(source.span()).all(is_plain))
    }

    /// Whether the module of an import would be read, but is not found.
    pub fn is_missing(self, source: &Source, written: &ast::Import) -> bool {
        let Some(module) = written.module.or(written.name) else { return false };
        let module = absolute_module(self.file, source.text(module));
        (is_followed(&module) || module.starts_with('.')) && self.module(&module).is_none()
    }

    /// What an import names, in full: `a.b` for `import a.b`, and the module for `import *`.
    pub fn source_of(self, source: &Source, written: &ast::Import) -> Meaning {
        let module = match (written.module, written.name) {
            (Some(module), None) => absolute_module(self.file, source.text(module)),
            (None, Some(module)) => source.text(module).into(),
            _ => {
                return import_path(self.file, source, written)
                    .map_or(Meaning::Foreign, |(_, own)| self.imported(&own));
            }
        };
        self.module(&module).map_or(Meaning::Foreign, Meaning::Module)
    }

    pub fn imported(self, import: &Import) -> Meaning {
        let module = self.module(&import.module);
        let Some(name) = &import.name else { return module.map_or(Meaning::Foreign, Meaning::Module) };
        // A package imports its submodules from itself.
        let other = module.as_ref().filter(|module| module.path != self.file.path);
        let own = other.and_then(|module| self.inside(module)?.global(name));
        own.or_else(|| self.module(&import.path()).map(Meaning::Module)).unwrap_or(Meaning::Foreign)
    }

    fn module(self, name: &str) -> Option<Arc<File>> {
        self.resolver.filter(|_| is_followed(name))?.find(self.file, name)
    }

    fn inside<'f>(self, file: &'f Arc<File>) -> Option<Scopes<'f>>
    where
        Self: 'f,
    {
        (self.depth < DEPTH).then_some(Scopes { file, resolver: self.resolver, depth: self.depth + 1 })
    }

    /// What an attribute means, if its owner is a module.
    pub fn attribute(self, placed: Placed, mention: &Mention) -> Option<Meaning> {
        let source = placed.source();
        let (_, last) = source.words().zip(0..).find(|(_, token)| source.range(Span::of(*token)) == mention.range)?;
        let links = (0..).take_while(|link| before(&source, last, 2 * link + 1) == ".").count() as TokenId;
        let mut meaning = self.meaning_at(mention.range.start(), mention.root);
        for link in (0..links).rev() {
            let Meaning::Module(module) = &meaning else {
                return matches!(meaning, Meaning::Unsure).then_some(meaning);
            };
            let name = before(&source, last, 2 * link);
            let inner = self.inside(module)?;
            let submodule = || inner.module(&format!("{}.{name}", module.package)).filter(|_| module.is_package());
            meaning = inner.global(name).or_else(|| submodule().map(Meaning::Module))?;
        }
        Some(meaning)
    }
}
