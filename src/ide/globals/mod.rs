//! Definition, references and rename for the Python names that TVMScript uses: constants, helpers, macros and
//! factories, across files.

mod scopes;

use std::sync::Arc;

pub use self::scopes::Variable;
use self::scopes::{Meaning, Scopes};
use super::mentions::{Kind, Mention, in_line, is_string, line_at, mentions};
use super::references::{Symbol, word_at};
use super::rename::{Refusal, check_name};
use crate::frontend::{File, FileOrigin, import_path};
use crate::syntax::Placed;
use crate::syntax::ast::Span;
use crate::text::{TextEdit, TextRange, TextSize, find_word, size};
use crate::workspace::Analysis;

/// Names through which code gets at its own file's globals without naming them.
const OWN_GLOBALS: [&str; 6] = ["__all__", "eval", "exec", "globals", "locals", "vars"];
/// Names through which code gets at any module.
const ANY_MODULE: [&str; 4] = ["__import__", "import_module", "importorskip", "modules"];

/// The Python names of one file.
pub struct Names<'a> {
    analysis: &'a Analysis,
    file: Arc<File>,
}

/// What a file has of one variable.
#[derive(Default)]
pub struct Uses {
    /// Under its own name.
    pub own: Vec<TextRange>,
    /// Under a name that an import has given it.
    pub aliased: Vec<TextRange>,
    /// The first place that may or may not mean it.
    pub doubtful: Option<TextRange>,
    /// The first attribute or string that would mean it if its module were [exposed](Names::exposes).
    pub loose: Option<TextRange>,
}

impl<'a> Names<'a> {
    pub fn of(analysis: &'a Analysis) -> Names<'a> {
        Names { analysis, file: analysis.outline.file().clone() }
    }

    fn scopes(&self) -> Scopes<'_> {
        let resolver = self.analysis.settings.home.as_ref().map(|home| &*home.resolver);
        Scopes { file: &self.file, resolver, depth: 0 }
    }

    /// The variable that the word at an offset means, and that word.
    pub fn variable_at(&self, offset: TextSize) -> Option<(Variable, TextRange)> {
        let range = word_at(&self.analysis.document, offset)?;
        let name = self.analysis.document.slice(range);
        let placed = line_at(self.file.tree.top(), range.start())?;
        let mut found = Vec::new();
        in_line(placed, &name, &mut found);
        match self.meaning(placed, found.iter().find(|mention| mention.range == range)?, &name) {
            Meaning::Variable(variable) => Some((variable, range)),
            _ => None,
        }
    }

    fn meaning(&self, placed: Placed, mention: &Mention, name: &str) -> Meaning {
        let scopes = self.scopes();
        let offset = mention.range.start();
        match mention.kind {
            _ if let Some(meaning) = self.meaning_in_import(placed, mention.range, name) => meaning,
            Kind::Bare => self.bare_meaning(offset, name),
            Kind::Keyword if placed.line().starts_with("def") => scopes.meaning_at(offset, name),
            Kind::Keyword => Meaning::Foreign,
            Kind::Attribute => scopes.attribute(placed, mention).unwrap_or(Meaning::Foreign),
            Kind::Quoted if placed.line().starts_with("__all__") => scopes.global(name).unwrap_or(Meaning::Unsure),
            Kind::Quoted => Meaning::Foreign,
            Kind::InCode => self.meaning_in_string(placed, mention.range, name),
        }
    }

    fn bare_meaning(&self, offset: TextSize, name: &str) -> Meaning {
        let meaning = self.scopes().meaning_at(offset, name);
        let is_bound_by_definition = |variable: &Variable| {
            variable.file.is_main() && !variable.is_global && self.analysis.site_at(variable.range.start()).is_some()
        };
        match meaning {
            // The scopes of TVMScript are narrower than Python's, so the name may be the host's after all.
            Meaning::Variable(variable) if is_bound_by_definition(&variable) => match Symbol::at(self.analysis, offset)
            {
                Some(_) => Meaning::Foreign,
                None => Meaning::Unsure,
            },
            other => other,
        }
    }

    /// Absent if the word is no part of an import.
    fn meaning_in_import(&self, placed: Placed, range: TextRange, name: &str) -> Option<Meaning> {
        let source = placed.source();
        for written in placed.line().imports() {
            let is_in = |part: Option<Span>| part.is_some_and(|part| source.range(part).contains_range(range));
            let is_alias = is_in(written.alias.map(Span::of));
            if is_in(written.module) || written.module.is_none() && (is_alias || is_in(written.name)) {
                return Some(Meaning::Foreign);
            }
            let Some((bound, import)) = import_path(&self.file, &source, written) else { continue };
            if is_alias || is_in(written.name) && bound == name {
                return Some(self.scopes().meaning_at(range.start(), name));
            }
            if is_in(written.name) {
                return Some(self.scopes().imported(&import));
            }
        }
        None
    }

    /// A word in an f-string or in a quoted annotation.
    fn meaning_in_string(&self, placed: Placed, range: TextRange, name: &str) -> Meaning {
        let line = placed.line_range();
        let before = self.analysis.document.slice(TextRange::new(line.start(), range.start()));
        let after = self.analysis.document.slice(TextRange::new(range.end(), line.end()));
        let is_whole_field = before.ends_with('{') && !before.ends_with("{{") && after.starts_with(['}', ':', '!']);
        let is_in_braces = before.matches('{').count() > before.matches('}').count();
        if is_whole_field {
            self.bare_meaning(range.start(), name)
        } else if is_in_braces || placed.line().starts_with("def") {
            Meaning::Unsure
        } else {
            Meaning::Foreign
        }
    }

    pub fn uses(&self, variable: &Variable) -> Uses {
        let mut uses = Uses::default();
        let mut aliases: Vec<&str> = Vec::new();
        let name = variable.name.as_str();
        let mut has_doubt = None;
        for (placed, mention) in self.mentions(name) {
            match self.meaning(placed, &mention, name) {
                Meaning::Variable(meant) if meant.is(variable) => {
                    uses.own.push(mention.range);
                    let source = placed.source();
                    let own = placed
                        .line()
                        .imports()
                        .find(|written| written.name.is_some_and(|own| source.range(own) == mention.range));
                    aliases.extend(own.and_then(|written| written.alias).map(|alias| source.token(alias)));
                }
                Meaning::Unsure => _ = has_doubt.get_or_insert(mention.range),
                Meaning::Foreign if mention.kind == Kind::Attribute => _ = uses.loose.get_or_insert(mention.range),
                // A compiled function is looked up by its name.
                Meaning::Foreign if mention.kind == Kind::Quoted && is_decorated(variable) => {
                    has_doubt.get_or_insert(mention.range);
                }
                _ => {}
            }
        }
        // A file that has a name of its own, and cannot get at this one, leaves no doubt.
        let may_reach = || !uses.own.is_empty() || self.imports_from(variable);
        uses.doubtful = has_doubt.filter(|_| may_reach());
        let is_loose = |range: &TextRange| !uses.own.contains(range);
        uses.loose = uses.loose.or_else(|| self.in_strings(name).into_iter().find(is_loose));
        for alias in aliases.into_iter().filter(|alias| *alias != name) {
            for (placed, mention) in self.mentions(alias) {
                if self.meaning(placed, &mention, alias).means(variable) {
                    uses.aliased.push(mention.range);
                }
            }
        }
        uses
    }

    fn mentions<'s>(&'s self, name: &str) -> Vec<(Placed<'s>, Mention<'s>)> {
        let top = self.file.tree.top();
        let with_line = |mention: Mention<'s>| Some((line_at(top.clone(), mention.range.start())?, mention));
        mentions(top.clone(), name).into_iter().filter_map(with_line).collect()
    }

    /// Where a word stands in a string that is no docstring.
    fn in_strings(&self, word: &str) -> Vec<TextRange> {
        let mut found = Vec::new();
        self.file.tree.top().for_each_nested(&mut |placed| {
            let source = placed.source();
            for (string, token) in source.words().zip(0..).skip(1).filter(|(token, _)| is_string(token)) {
                let start = source.range(Span::of(token)).start();
                found.extend(find_word(string, word).map(|at| TextRange::at(start + size(at), TextSize::of(word))));
            }
        });
        found
    }

    /// Whether this file lets code get at a global in a way that is not followed: by reflection, by a module's name in
    /// a string, or by passing its module on as a value.
    pub fn exposes(&self, variable: &Variable) -> bool {
        let has_name = |names: &[&str]| names.iter().any(|name| !self.mentions(name).is_empty());
        let is_global_here = self.scopes().global(&variable.name).is_some_and(|own| own.means(variable));
        let lists_exports = |name: &&str| *name == "__all__" && self.scopes().has_plain_exports();
        let reflection: Vec<&str> = OWN_GLOBALS.into_iter().filter(|name| !lists_exports(name)).collect();
        let module = variable.module_name();
        if is_global_here && has_name(&reflection)
            || has_name(&ANY_MODULE) && !self.in_strings(module).is_empty()
            || !self.in_strings(&format!("{module}.{}", variable.name)).is_empty()
        {
            return true;
        }
        let mut names: Vec<&str> = Vec::new();
        self.file.tree.top().for_each_nested(&mut |placed| {
            let source = placed.source();
            for written in placed.line().imports() {
                let last = written.alias.or(written.name.map(|name| name.last));
                if self.holds(&self.scopes().source_of(&source, written), variable) {
                    names.extend(last.map(|token| source.token(token)));
                }
            }
        });
        let is_passed_on = |(placed, mention): &(Placed, Mention)| {
            let rest = self.analysis.document.slice(TextRange::new(mention.range.end(), placed.line_range().end()));
            let takes_member = rest.starts_with('.') && !rest.starts_with(".__");
            matches!(mention.kind, Kind::Bare | Kind::Attribute)
                && !takes_member
                && placed.line().imports().next().is_none()
        };
        names.into_iter().any(|name| self.mentions(name).iter().any(is_passed_on))
    }

    /// A place that imports a name from a module that is not found, which may be the variable's after all.
    fn unresolved_import(&self, variable: &Variable) -> Option<TextRange> {
        let mut found = None;
        self.file.tree.top().for_each_nested(&mut |placed| {
            let source = placed.source();
            for written in placed.line().imports() {
                let names_module = |part: Span| source.token(part.last) == variable.module_name();
                let names_it = |name: Span| written.module.is_some() && source.text(name) == variable.name;
                let is_candidate =
                    written.name.is_some_and(names_it) || written.name.or(written.module).is_some_and(names_module);
                if is_candidate && self.scopes().is_missing(&source, written) {
                    found.get_or_insert(placed.line_range());
                }
            }
        });
        found.filter(|_| !self.mentions(&variable.name).is_empty())
    }

    /// Whether one of the file's imports means something that passes a test.
    fn has_import(&self, test: impl Fn(&Meaning) -> bool) -> bool {
        let mut is_found = false;
        self.file.tree.top().for_each_nested(&mut |placed| {
            let source = placed.source();
            for written in placed.line().imports() {
                is_found |= test(&self.scopes().source_of(&source, written));
            }
        });
        is_found
    }

    /// Whether a meaning is a module that has a variable.
    fn holds(&self, meaning: &Meaning, variable: &Variable) -> bool {
        let Meaning::Module(file) = meaning else { return false };
        Scopes { file, ..self.scopes() }.global(&variable.name).is_some_and(|own| own.means(variable))
    }

    fn imports_module_of(&self, variable: &Variable) -> bool {
        self.has_import(|meaning| self.holds(meaning, variable))
    }

    fn imports_from(&self, variable: &Variable) -> bool {
        self.has_import(|meaning| self.holds(meaning, variable) || meaning.means(variable))
    }

    /// Whether some of a variable's uses have to do with TVMScript.
    pub fn matter(&self, uses: &Uses) -> bool {
        let sites = &self.analysis.outline.sites;
        let is_in_definition = |range: &TextRange| self.analysis.site_at(range.start()).is_some();
        let names_factory = |range: &TextRange| {
            let line = line_at(self.file.tree.top(), range.start()).filter(|line| line.line().starts_with("def"));
            line.is_some_and(|line| {
                sites.iter().any(|site| line.start() < site.range.start() && site.range.end() <= line.end())
            })
        };
        uses.own.iter().chain(&uses.aliased).any(|range| is_in_definition(range) || names_factory(range))
    }

    /// The edits of this file that rename a variable, or the place and the reason of a refusal.
    pub fn renamed(&self, variable: &Variable, new: &str) -> Result<Vec<TextEdit>, (TextRange, Refusal)> {
        let uses = self.uses(variable);
        let name = &variable.name;
        if let Some(range) = uses.doubtful {
            return Err((range, format!("it cannot be told whether another `{name}` means it")));
        }
        if let Some(range) = self.unresolved_import(variable) {
            return Err((range, "a module that may have it is not found; add its folder to `python-path`".into()));
        }
        let set_from_outside = self.mentions(new).into_iter().find(|(_, mention)| mention.kind == Kind::Attribute);
        if let Some((_, taken)) = set_from_outside.filter(|_| self.imports_module_of(variable)) {
            return Err((taken.range, format!("`{new}` may be in use already")));
        }
        let is_global_here = self.scopes().global(name).is_some_and(|own| own.means(variable));
        if uses.own.is_empty() && !is_global_here {
            return Ok(Vec::new());
        }
        let top = self.file.tree.top();
        let is_name = |mention: &Mention| matches!(mention.kind, Kind::Bare | Kind::InCode | Kind::Keyword);
        if let Some(taken) = mentions(top.clone(), new).into_iter().find(is_name) {
            return Err((taken.range, format!("`{new}` is in use already")));
        }
        for placed in top {
            for star in placed.line().imports().filter(|written| written.name.is_none()) {
                let is_unread = matches!(self.scopes().source_of(&placed.source(), star), Meaning::Foreign);
                let may_hide = is_unread && uses.own.first().is_some_and(|first| first.start() < placed.start());
                if may_hide || self.scopes().global(new).is_some() {
                    return Err((placed.line_range(), format!("an `import *` may give a `{new}` already")));
                }
            }
        }
        Ok(uses.own.into_iter().map(|range| TextEdit { range, text: new.into() }).collect())
    }

    /// A place that may name a function of a module, in a file that has that module.
    pub fn possible_member(&self, module: &Variable, name: &str) -> Option<TextRange> {
        let uses = self.uses(module);
        let may_name_it = |mention: &Mention| matches!(mention.kind, Kind::Attribute | Kind::Quoted);
        let found = mentions(self.file.tree.top(), name).into_iter().find(may_name_it)?;
        (!uses.own.is_empty()).then_some(found.range)
    }

    /// The global that holds the module of a function.
    pub fn module_of(&self, function: &Symbol) -> Option<Variable> {
        let site = &self.analysis.outline.sites[function.site];
        match self.scopes().global(site.path.first()?)? {
            Meaning::Variable(variable) if function.is_function() => Some(variable),
            _ => None,
        }
    }
}

fn is_decorated(variable: &Variable) -> bool {
    let above = variable.file.tree.top().take_while(|placed| placed.line_range().end() <= variable.range.start());
    above.last().is_some_and(|placed| placed.line().is_decorator())
}

/// Refuses a variable whose rename could break code that is out of sight.
pub fn prepare(variable: &Variable) -> Result<(), Refusal> {
    if variable.file.origin == FileOrigin::Installed {
        return Err("it is defined in an installed package".into());
    }
    check_name(&variable.name)
}
