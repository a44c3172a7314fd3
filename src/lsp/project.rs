//! Definition, references and rename across the files of a project.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashSet;
use tower_lsp::jsonrpc::Result;
use tower_lsp::lsp_types::*;

use super::actions::failed;
use super::backend::Backend;
use super::convert::Positions;
use super::documents::{Snapshot, lock};
use super::imports::path_of;
use super::request::Request;
use crate::disk::{self, Sources};
use crate::ide::globals::{self, Names, Variable};
use crate::ide::references::Symbol;
use crate::ide::rename::check_name;
use crate::text::{TextRange, find_word, size};
use crate::workspace::{Analysis, Document, Notebook, Purpose, Settings};

/// A search is refused in folders that hold more Python files and notebooks.
const MOST_FILES: usize = 20_000;

/// The files among which a name is looked for.
pub struct Project {
    open: Vec<(Url, Snapshot)>,
    folders: Vec<PathBuf>,
    overrides: Settings,
    sources: Arc<Sources>,
}

/// Another file that has some word.
struct Other<'a> {
    uri: Url,
    analysis: Analysis,
    open: Option<&'a Snapshot>,
}

impl Backend {
    pub(super) fn project(&self) -> Project {
        Project {
            open: lock(&self.documents).iter().map(|(uri, open)| (uri.clone(), open.clone())).collect(),
            folders: lock(&self.folders).iter().filter_map(path_of).collect(),
            overrides: lock(&self.overrides).clone(),
            sources: self.sources.clone(),
        }
    }
}

fn is_notebook(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "ipynb")
}

impl Project {
    /// The workspace's folders, and the folder of a file's packages if it is in none of them.
    fn folders_for(&self, analysis: &Analysis) -> Vec<PathBuf> {
        let home = analysis.settings.home.as_ref();
        let outside = home.filter(|home| !self.folders.iter().any(|folder| home.path.starts_with(folder)));
        let own = outside.map(|home| home.root.join(home.package.split('.').next().unwrap_or("")));
        self.folders.iter().cloned().chain(own).collect()
    }

    /// A file as it is read for a search. Tests and scripts often find a package by ways that no setting shows, so
    /// the folder that holds it is searched for imports too.
    fn analyse(&self, path: &Path, document: Document, mut settings: Settings, variable: &Variable) -> Analysis {
        settings.python_path.push(variable.file.root.clone());
        settings.home = Some(self.sources.home(path, &settings));
        Analysis::new(document, settings, Purpose::Batch, None)
    }

    /// The files that have one of some words and so may use a variable, other than the one that is asked about.
    fn files_with(&self, words: &[&str], variable: &Variable, asked: &Analysis) -> Result<Vec<Other<'_>>> {
        let Some(home) = &asked.settings.home else { return Ok(Vec::new()) };
        let has_word = |text: &str| words.iter().any(|word| find_word(text, word).next().is_some());
        let mut seen = FxHashSet::from_iter([home.path.clone()]);
        let mut found = Vec::new();
        for (uri, open) in &self.open {
            if let Some(path) = path_of(uri).filter(|path| seen.insert(path.clone()))
                && has_word(&open.document.text())
            {
                let analysis = self.analyse(&path, open.document.clone(), open.settings.clone(), variable);
                found.push(Other { uri: uri.clone(), analysis, open: Some(open) });
            }
        }
        let folders = self.folders_for(asked);
        let listed = folders.iter().flat_map(|folder| disk::source_files(folder).flatten());
        let is_python =
            |path: &PathBuf| is_notebook(path) || path.extension().is_some_and(|extension| extension == "py");
        let paths: Vec<PathBuf> =
            listed.filter(|path| is_python(path) && seen.insert(path.clone())).take(MOST_FILES + 1).collect();
        if paths.len() > MOST_FILES {
            return Err(failed(format!("the workspace has more than {MOST_FILES} Python files")));
        }
        let read = |path: &PathBuf| {
            let text = match disk::read(path) {
                Ok(text) => Some(text).filter(|text| has_word(text))?,
                Err(error) if disk::other_encoding(path).is_some_and(|text| has_word(&text)) => {
                    return Some(Err(failed(format!("{} cannot be searched: {error}", path.display()))));
                }
                Err(_) => return None,
            };
            let code = if is_notebook(path) { Notebook::read(text).ok()?.1 } else { text };
            let settings = disk::settings(path.parent()?).unwrap_or_default().overridden_by(&self.overrides);
            // Editors leave a byte-order mark out of their columns.
            let document = Document::new(code.trim_start_matches('\u{feff}')).ok()?;
            let analysis = self.analyse(path, document, settings, variable);
            Some(Ok(Other { uri: Url::from_file_path(path).ok()?, analysis, open: None }))
        };
        found.extend(paths.par_iter().filter_map(read).collect::<Result<Vec<_>>>()?);
        found.sort_by(|one, other| one.uri.cmp(&other.uri));
        Ok(found)
    }
}

impl Request<'_> {
    fn about<'o>(&self, other: &'o Other) -> Request<'o> {
        Request {
            analysis: &other.analysis,
            uri: other.uri.clone(),
            version: other.open.map(|open| open.version),
            abilities: self.abilities,
            notebook: other.open.and_then(|open| open.notebook.clone()),
        }
    }

    /// A notebook that is not open has no cells that a position could be in.
    fn is_closed_notebook(&self) -> bool {
        self.notebook.is_none() && self.version.is_none() && is_notebook(Path::new(self.uri.path()))
    }

    fn file_name(&self) -> String {
        let name = self.uri.path_segments().and_then(|mut parts| parts.next_back()).unwrap_or("");
        percent_encoding::percent_decode_str(name).decode_utf8_lossy().into()
    }

    /// A place as a message names it.
    fn place(&self, range: TextRange) -> String {
        let name = self.file_name();
        if self.is_closed_notebook() {
            format!("in {name}")
        } else {
            format!("on line {} of {name}", self.line_number(range))
        }
    }

    fn variable_at(&self, at: Position) -> Option<(Variable, TextRange)> {
        Names::of(self.analysis).variable_at(self.positions().offset(at))
    }

    pub fn python_definition(&self, at: Position) -> Option<Location> {
        let (variable, _) = self.variable_at(at).filter(|_| self.analysis.outline.may_define)?;
        if variable.file.is_main() {
            return Some(self.location(variable.range));
        }
        let text = &variable.file.text;
        let unmarked = text.trim_start_matches('\u{feff}');
        let document = Document::new(unmarked).ok()?;
        let range = variable.range.checked_sub(size(text.len() - unmarked.len()))?;
        let range = Positions::new(&document, self.abilities.encoding).range(range);
        Some(Location::new(Url::from_file_path(&variable.file.path).ok()?, range))
    }

    /// The other files that may use a variable. Absent if it has nothing to do with TVMScript in any file.
    fn users<'p>(
        &self,
        project: &'p Project,
        variable: &Variable,
        new: Option<&str>,
    ) -> Result<Option<Vec<Other<'p>>>> {
        let words: Vec<&str> = match new {
            Some(new) => vec![&variable.name, new, variable.module_name()],
            None => vec![&variable.name],
        };
        let others = if variable.is_global { project.files_with(&words, variable, self.analysis)? } else { Vec::new() };
        let matters = |analysis: &Analysis| {
            let names = Names::of(analysis);
            names.matter(&names.uses(variable))
        };
        let is_ours = matters(self.analysis) || others.iter().any(|other| matters(&other.analysis));
        Ok(is_ours.then_some(others))
    }

    pub fn python_references(
        &self,
        project: &Project,
        at: Position,
        with_definition: bool,
    ) -> Result<Option<Vec<Location>>> {
        let Some((variable, _)) = self.variable_at(at) else { return Ok(None) };
        let Some(others) = self.users(project, &variable, None)? else { return Ok(None) };
        let others: Vec<Request> = others.iter().map(|other| self.about(other)).collect();
        let mut found = Vec::new();
        for request in std::iter::once(self).chain(&others).filter(|request| !request.is_closed_notebook()) {
            let uses = Names::of(request.analysis).uses(&variable);
            let is_definition = |range: &TextRange| {
                let meant = Names::of(request.analysis).variable_at(range.start());
                meant.is_some_and(|(meant, _)| meant.file.is_main() && meant.range == *range)
            };
            let mut ranges = [uses.own, uses.aliased].concat();
            ranges.retain(|range| with_definition || !is_definition(range));
            ranges.sort_by_key(|range| range.start());
            found.extend(ranges.into_iter().map(|range| request.location(range)));
        }
        Ok(Some(found))
    }

    /// The variable at a position with its users, unless it cannot be renamed whatever the new name.
    fn renamable<'p>(
        &self,
        project: &'p Project,
        at: Position,
        new: Option<&str>,
    ) -> Result<Option<(Variable, Vec<Other<'p>>)>> {
        let Some((variable, word)) = self.variable_at(at) else { return Ok(None) };
        // An alias, and what is local to Python, are left to a Python server.
        if self.analysis.document.slice(word) != variable.name || !variable.is_global {
            return Ok(None);
        }
        let Some(others) = self.users(project, &variable, new)? else { return Ok(None) };
        let refused = |reason: &str| failed(format!("cannot rename `{}`: {reason}", variable.name));
        globals::prepare(&variable).map_err(|reason| refused(&reason))?;
        let is_home = |analysis: &Analysis| analysis.outline.file().path == variable.file.path;
        if !is_home(self.analysis) && !others.iter().any(|other| is_home(&other.analysis)) {
            return Err(refused("it is defined outside the workspace"));
        }
        Ok(Some((variable, others)))
    }

    pub fn prepare_python_rename(&self, project: &Project, at: Position) -> Result<Option<Range>> {
        let word = self.renamable(project, at, None)?.and_then(|_| self.variable_at(at));
        Ok(word.map(|(_, range)| self.positions().range(range)))
    }

    pub fn python_rename(&self, project: &Project, at: Position, new: &str) -> Result<Option<WorkspaceEdit>> {
        let Some((variable, others)) = self.renamable(project, at, Some(new))? else { return Ok(None) };
        let refused = |reason: &str| failed(format!("cannot rename `{}`: {reason}", variable.name));
        check_name(new).map_err(|reason| refused(&reason))?;
        let has_other_users = others.iter().any(|other| !Names::of(&other.analysis).uses(&variable).own.is_empty());
        if has_other_users && new.starts_with('_') && !variable.name.starts_with('_') {
            return Err(refused("other files use it, and an `import *` leaves out names that start with `_`"));
        }
        let others: Vec<Request> = others.iter().map(|other| self.about(other)).collect();
        let files = || std::iter::once(self).chain(&others);
        if let Some(exposing) = files().find(|file| Names::of(file.analysis).exposes(&variable))
            && let Some(place) =
                files().find_map(|file| Some(file.place(Names::of(file.analysis).uses(&variable).loose?)))
        {
            let name = exposing.file_name();
            return Err(refused(&format!("{name} reaches its module indirectly, so it may be meant {place}")));
        }
        let mut changes = Vec::new();
        for request in files().filter(|_| new != variable.name) {
            let edits = Names::of(request.analysis).renamed(&variable, new);
            let edits = edits.map_err(|(range, reason)| refused(&format!("{reason}, {}", request.place(range))))?;
            let Some(first) = edits.first() else { continue };
            if request.is_closed_notebook() {
                return Err(refused(&format!("it is used {}; open that notebook first", request.place(first.range))));
            }
            changes.extend(request.document_edits(&edits)?);
        }
        Ok(Some(self.abilities.workspace_edit(changes)))
    }

    /// Refuses to rename a module's function that another file may name.
    pub fn check_no_importer_names(&self, project: &Project, function: &Symbol) -> Result<()> {
        let Some(module) = Names::of(self.analysis).module_of(function) else { return Ok(()) };
        for other in project.files_with(&[&module.name], &module, self.analysis)? {
            if let Some(range) = Names::of(&other.analysis).possible_member(&module, &function.name) {
                let place = self.about(&other).place(range);
                return Err(failed(format!("cannot rename `{}`: Python code may refer to it {place}", function.name)));
            }
        }
        Ok(())
    }
}
