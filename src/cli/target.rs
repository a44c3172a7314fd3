//! Finds the definition that a TARGET names.

use std::path::Path;

use super::Failure;
use super::files::File;
use crate::lower::Site;

pub struct Target {
    pub file: File,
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

impl Target {
    pub fn open(target: &str) -> Result<Target, Failure> {
        let (path, selector) = split(target);
        let file = File::open(Path::new(path))?;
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
            "{target} {problem}; the choices are:{}",
            choices.iter().map(choice).collect::<String>()
        )))
    }

    /// Refuses a definition that has errors, naming the first.
    pub fn require_valid(&self) -> Result<(), Failure> {
        let mut errors = self.file.analysis.definitions[self.site].diagnostics().filter(|found| found.is_error());
        errors.next().map_or(Ok(()), |first| {
            Err(Failure::No(format!(
                "{}: {} [{}]",
                self.file.place(first.range.start()),
                first.message,
                first.rule.code()
            )))
        })
    }
}
