//! The names of the functions that make definitions. Only code that mentions one is worth running for its calls.

use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use smol_str::SmolStr;

use super::is_import;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::python::{File, absolute_module, is_followed, python_lines};
use crate::frontend::unit::member_name;
use crate::syntax::{Holds, Placed};
use crate::text::word_indices;

/// How many functions may stand between a call and a factory of the same file.
const WRAPPERS: usize = 2;

/// A name in an imported module, and the name that the import gives it.
type Alias = (SmolStr, SmolStr);

#[derive(Default)]
pub struct Factories {
    names: FxHashSet<SmolStr>,
    /// Some imported module holds TVMScript.
    pub imports_definitions: bool,
}

impl Factories {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// Whether a statement uses one, other than to import it.
    pub fn are_mentioned_in(&self, code: Placed) -> bool {
        let mentions = |line: &Placed| word_indices(line.line().text()).any(|(_, word)| self.names.contains(word));
        let is_use = |line: &&Placed| !is_import(line) && !line.line().starts_with("def");
        !self.is_empty() && python_lines(code).iter().filter(is_use).any(mentions)
    }
}

/// The functions of a file, and the methods of its classes.
fn functions(file: &File) -> Vec<(SmolStr, Placed<'_>)> {
    let mut found = Vec::new();
    let mut suites = vec![file.tree.top()];
    while let Some(mut suite) = suites.pop() {
        while !suite.is_empty() {
            let group = suite.next_decorated();
            let is_script =
                group.clone().any(|line| line.stmt.is_decorator() && line.stmt.holds.contains(Holds::SCRIPT));
            match group.clone().last() {
                _ if is_script => {}
                Some(code) if code.line().starts_with("def") => {
                    found.extend(member_name(&group).map(|name| (name, code)))
                }
                Some(code) => suites.push(code.body()),
                None => {}
            }
        }
    }
    found
}

/// The `@T.jit` functions at the top of a file, which make a definition whenever they are specialized.
fn templates(file: &File) -> impl Iterator<Item = SmolStr> {
    let is_jit = |line: Placed| line.stmt.is_decorator() && line.source().words().any(|word| word == "jit");
    let mut top = file.tree.top();
    let groups = std::iter::from_fn(move || (!top.is_empty()).then(|| top.next_decorated()));
    groups.filter(move |group| group.clone().any(is_jit)).filter_map(|group| member_name(&group))
}

/// The factories of a file, and its functions that call them.
fn own_factories(file: &File) -> Arc<[SmolStr]> {
    let find = || {
        if !file.tree.top().holds(Holds::SCRIPT) {
            return Arc::default();
        }
        let mut functions = functions(file);
        functions.retain(|(name, _)| !name.starts_with("test") && !name.starts_with("__"));
        let mut factories = Factories { names: templates(file).collect(), imports_definitions: false };
        for _ in 0..=WRAPPERS {
            let is_factory = |code: Placed| code.stmt.holds.contains(Holds::SCRIPT) || factories.are_mentioned_in(code);
            let found: Vec<_> = functions.extract_if(.., |(_, code)| is_factory(*code)).collect();
            if found.is_empty() {
                break;
            }
            factories.names.extend(found.into_iter().map(|(name, _)| name));
        }
        factories.names.into_iter().collect()
    };
    file.factories.get_or_init(find).clone()
}

impl Lowerer<'_> {
    /// The factories of the analysed file and of the modules that it imports.
    pub(super) fn factories_in_sight(&mut self) -> Factories {
        let main = self.python.file.clone();
        let mut factories =
            Factories { names: own_factories(&main).iter().cloned().collect(), imports_definitions: false };
        let mut visited: FxHashSet<PathBuf> = FxHashSet::default();
        let mut importers = vec![main];
        while let Some(importer) = importers.pop() {
            for (file, alias) in self.imported_files(&importer) {
                let own = own_factories(&file);
                factories.imports_definitions |= file.tree.top().holds(Holds::SCRIPT);
                factories.names.extend(alias.filter(|(name, _)| own.contains(name)).map(|(_, alias)| alias));
                if visited.insert(file.path.clone()) {
                    factories.names.extend(own.iter().cloned());
                    // Such a module is there to pass on what others define.
                    if file.is_package() || !file.tree.top().any(|placed| placed.line().opens_suite()) {
                        importers.push(file);
                    }
                }
            }
        }
        factories
    }

    /// Each module that a file imports or imports from, with the name that it takes from there under an alias.
    fn imported_files(&mut self, importer: &Arc<File>) -> Vec<(Arc<File>, Option<Alias>)> {
        let mut found = Vec::new();
        let mut top = importer.tree.top();
        while !top.is_empty() {
            let group = top.next_decorated();
            if group.peek().is_some_and(|first| first.stmt.is_decorator() && first.stmt.holds.contains(Holds::SCRIPT)) {
                continue;
            }
            for line in group.flat_map(python_lines).filter(is_import) {
                let source = line.source();
                for import in line.line().imports() {
                    let name = import.name.map_or("", |name| source.text(name));
                    let module = import.module.map(|module| absolute_module(importer, source.text(module)));
                    let whole = format!("{}.{name}", module.as_deref().unwrap_or(""));
                    let mut find = |path: &str| is_followed(path).then(|| self.find_module(importer, path)).flatten();
                    let holder = module.as_deref().and_then(&mut find);
                    let may_be_module = holder.as_ref().is_none_or(|holder| holder.is_package());
                    let file = may_be_module.then(|| find(whole.trim_matches('.'))).flatten().or(holder);
                    let alias = import.alias.map(|alias| (name.into(), source.token(alias).into()));
                    found.extend(file.map(|file| (file, alias)));
                }
            }
        }
        found
    }
}
