//! Finds the definition that a TARGET names.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::Failure;
use super::files::{self, File};
use super::terminal::one_line;
use crate::assertions::Program;
use crate::diagnostic::Diagnostic;
use crate::dialect::Dialect;
use crate::frontend::Site;
use crate::ir::json;

/// A definition in a file, or a program that `print --format json` saved.
pub enum Subject {
    Written(Target),
    Relay(Rc<File>),
    Saved(PathBuf, Program),
}

pub struct Target {
    pub file: Rc<File>,
    /// Its index among the file's definitions.
    pub site: usize,
}

enum Selector<'a> {
    Only,
    Path(Vec<&'a str>),
    Line(u32),
}

fn split(target: &str) -> (&str, Selector<'_>) {
    if Path::new(target).exists() {
        return (target, Selector::Only);
    }
    match (target.split_once("::"), target.rsplit_once(':').and_then(|(path, line)| Some((path, line.parse().ok()?)))) {
        (Some((path, names)), _) => (path, Selector::Path(names.split("::").collect())),
        (_, Some((path, line))) => (path, Selector::Line(line)),
        _ => (target, Selector::Only),
    }
}

/// The text of a file that can be a TARGET.
pub fn saved(program: &Program) -> Result<String, Failure> {
    let text = json::save(&program.module, &program.dialect.release().to_string());
    Ok(text.map_err(|error| Failure::Unable(format!("cannot save the program: {error}")))? + "\n")
}

impl Subject {
    pub fn open(target: &str) -> Result<Subject, Failure> {
        let path = Path::new(split(target).0);
        if path.extension().is_none_or(|extension| extension != "json") {
            let file = Rc::new(File::open(path)?);
            return match (&file.analysis.relay, split(target).1) {
                (None, _) => Target::find(file, target).map(Subject::Written),
                (_, Selector::Only) => Ok(Subject::Relay(file)),
                _ => Err(files::unable(path, "a Relay file is one module, so name the file alone")),
            };
        }
        let unable = |why: String| files::unable(path, why);
        let text = files::read(path)?;
        let (module, release) =
            json::load(text.trim_start_matches('\u{feff}')).map_err(|error| unable(error.to_string()))?;
        match split(target).1 {
            Selector::Only => {}
            Selector::Path(names)
                if module.name.as_deref().or(module.lone().map(|only| only.name().as_str()))
                    == Some(&names.join("::")) => {}
            _ => return Err(unable("saved IR holds one definition, so name the file alone".into())),
        }
        Ok(Subject::Saved(path.into(), Program::loaded(module, Dialect::of(release.parse().map_err(unable)?))))
    }

    /// Reads a file only once, so that both see the same Python values, and standard input can hold both.
    pub fn open_beside(target: &str, other: &Subject) -> Result<Subject, Failure> {
        match other {
            Subject::Written(Target { file, .. }) if file.path == Path::new(split(target).0) => {
                Target::find(file.clone(), target).map(Subject::Written)
            }
            _ => Subject::open(target),
        }
    }

    pub fn path(&self) -> &Path {
        match self {
            Subject::Written(Target { file, .. }) | Subject::Relay(file) => &file.path,
            Subject::Saved(path, _) => path,
        }
    }

    /// Refuses a definition that has errors.
    pub fn program(&self) -> Result<Program, Failure> {
        match self {
            Subject::Written(Target { file, site }) => {
                let lowered = &file.analysis.definitions[*site];
                require_valid(file, lowered.diagnostics()).map(|()| Program::of(&file.analysis, *site, lowered))
            }
            Subject::Relay(file) => {
                let module = file.analysis.relay.as_ref().map(|relay| relay.module.clone()).unwrap_or_default();
                let reports = file.analysis.diagnostics();
                require_valid(file, reports.iter().cloned())?;
                match reports.first() {
                    Some(limit) => Err(files::unable(&file.path, &limit.message)),
                    None if module.functions.is_empty() => Err(files::unable(&file.path, "it holds no Relay function")),
                    None => Ok(Program::loaded(module, Dialect::default())),
                }
            }
            Subject::Saved(_, program) => Ok(program.clone()),
        }
    }
}

impl Target {
    fn find(file: Rc<File>, target: &str) -> Result<Target, Failure> {
        let (path, selector) = (files::shown(&file.path), split(target).1);
        let sites = &file.analysis.outline.sites;
        let first_line = |site: &Site| file.line_column(site.range.start()).0;
        let is_named = |site: &Site| match &selector {
            Selector::Only => site.path.len() == 1 || sites.len() == 1,
            Selector::Path(names) => site.path.iter().eq(names),
            Selector::Line(line) => {
                (first_line(site)..=file.line_column(site.range.end() - crate::text::size(1)).0).contains(line)
            }
        };
        let matches: Vec<usize> = (0..sites.len()).filter(|index| is_named(&sites[*index])).collect();
        let (problem, choices) = match matches[..] {
            [site] => return Ok(Target { file, site }),
            [] if sites.is_empty() => return Err(Failure::Unable(format!("{path} holds no TVMScript definition"))),
            [] => ("names no definition", (0..sites.len()).collect()),
            _ => ("is ambiguous", matches),
        };
        let choice = |index: &usize| {
            format!("\n  {path}::{} or {path}:{}", sites[*index].path.join("::"), first_line(&sites[*index]))
        };
        Err(Failure::Unable(format!(
            "{} {problem}; the choices are:{}",
            one_line(target),
            choices.iter().map(choice).collect::<String>()
        )))
    }
}

/// Names the first error, if there is one.
fn require_valid(file: &File, mut reports: impl Iterator<Item = Diagnostic>) -> Result<(), Failure> {
    let describe =
        |first: Diagnostic| format!("{}: {} [{}]", file.place(first.range.start()), first.message, first.rule.code());
    reports.find(Diagnostic::is_error).map_or(Ok(()), |first| Err(Failure::No(one_line(&describe(first)))))
}
