//! Finds the definition that a TARGET names.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use smol_str::SmolStr;

use super::Failure;
use super::files::{self, Bind, File};
use super::terminal::one_line;
use crate::assertions::Program;
use crate::diagnostic::Diagnostic;
use crate::dialect::Dialect;
use crate::frontend::{Choices, Site};
use crate::ir::json;
use crate::workspace::Lowered;

/// A definition in a file, or a program that `print --format json` saved.
pub enum Subject {
    Written(Target),
    /// What a variable holds.
    Made(Box<Made>),
    Relay(Rc<File>),
    Saved(PathBuf, Program),
}

pub struct Target {
    pub file: Rc<File>,
    /// Its index among the file's definitions.
    pub site: usize,
}

/// A definition with the values of one call of its factory.
pub struct Made {
    /// The file that it is written in.
    pub file: Rc<File>,
    pub lowered: Lowered,
    program: Program,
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

/// The name in a target that may be that of a global variable.
fn variable(target: &str) -> Option<&str> {
    if let Selector::Path(names) = split(target).1
        && let [only] = names[..]
    {
        Some(only)
    } else {
        None
    }
}

/// The text of a file that can be a TARGET.
pub fn saved(program: &Program) -> Result<String, Failure> {
    let text = json::save(&program.module, &program.dialect.release().to_string());
    Ok(text.map_err(|error| Failure::Unable(format!("cannot save the program: {error}")))? + "\n")
}

impl Subject {
    pub fn open(target: &str, bind: &Bind) -> Result<Subject, Failure> {
        let subject = Subject::open_any(target, bind)?;
        bind.require_used(subject.bound()).map(|()| subject)
    }

    /// Reads a file only once, so that both see the same Python values, and standard input can hold both.
    pub fn open_pair(left: &str, right: &str, bind: &Bind) -> Result<[Subject; 2], Failure> {
        let first = Subject::open_any(left, bind)?;
        let second = match &first {
            Subject::Written(Target { file, .. }) if file.path == Path::new(split(right).0) => {
                Subject::find(file.clone(), right)?
            }
            Subject::Made(made) if made.file.path == Path::new(split(right).0) && split(left).0 == split(right).0 => {
                Subject::find(made.file.clone(), right)?
            }
            _ => Subject::open_any(right, bind)?,
        };
        bind.require_used(&[first.bound(), second.bound()].concat()).map(|()| [first, second])
    }

    /// The parameters to which `--bind` has given values.
    fn bound(&self) -> &[SmolStr] {
        if let Subject::Written(Target { file, .. }) = self { &file.analysis.outline.bound } else { &[] }
    }

    /// The definition that a variable holds, or else the one that is written under the name.
    fn find(file: Rc<File>, target: &str) -> Result<Subject, Failure> {
        let outline = &file.analysis.outline;
        let held = variable(target).and_then(|name| outline.made(name)).filter(|made| !made.is_template());
        let Some(made) = held else { return Target::find(file, target).map(Subject::Written) };
        if let Some(site) =
            outline.sites.iter().position(|site| site.is_same_instance(&made.site)).filter(|_| made.attrs.is_empty())
        {
            return Ok(Subject::Written(Target { file, site }));
        }
        let (program, lowered) = Program::made(&file.analysis, &made, outline.env(&made.site));
        let here = std::env::current_dir().unwrap_or_default();
        let path = &made.site.file.path;
        let file =
            if made.site.file.is_main() { file } else { File::open(path.strip_prefix(here).unwrap_or(path))?.into() };
        Ok(Subject::Made(Made { file, lowered, program }.into()))
    }

    fn open_any(target: &str, bind: &Bind) -> Result<Subject, Failure> {
        let path = Path::new(split(target).0);
        if path.extension().is_none_or(|extension| extension != "json") {
            let choices = Choices { wanted: variable(target).map(Into::into), ..bind.choices() };
            let file = Rc::new(File::open_with(path, choices)?);
            return match (&file.analysis.relay, split(target).1) {
                (None, _) => Subject::find(file, target),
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

    pub fn path(&self) -> &Path {
        match self {
            Subject::Written(Target { file, .. }) | Subject::Relay(file) => &file.path,
            Subject::Made(made) => &made.file.path,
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
            Subject::Made(made) => require_valid(&made.file, made.lowered.diagnostics()).map(|()| made.program.clone()),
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
        let mut matches: Vec<usize> = (0..sites.len()).filter(|index| is_named(&sites[*index])).collect();
        // A factory stands for what it makes.
        if let (Selector::Path(names), []) = (&selector, &matches[..]) {
            matches.extend((0..sites.len()).filter(|index| sites[*index].path.iter().take(names.len()).eq(names)));
        }
        let (problem, choices) = match matches[..] {
            [site] => return Ok(Target { file, site }),
            [] if let Some(why) = variable(target).and_then(|name| file.analysis.why_no_definition(name)) => {
                return Err(Failure::Unable(one_line(&format!(
                    "{target} holds no definition that can be followed: {why}"
                ))));
            }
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
