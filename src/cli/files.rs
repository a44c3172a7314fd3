//! Reads and writes source files.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rayon::prelude::*;
use smol_str::SmolStr;

use super::Failure;
use super::terminal::one_line;
use crate::diagnostic::{Diagnostic, Severity};
use crate::disk::{self, Sources};
use crate::frontend::Choices;
use crate::text::{TextEdit, TextSize, apply_edits};
use crate::workspace::{Analysis, Document, Encoding, Language, Notebook, Purpose, Settings};

pub struct File {
    pub path: PathBuf,
    /// Of its code, if it is a notebook.
    pub analysis: Analysis,
    pub notebook: Option<Notebook>,
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// A path on one line, so that a file's name cannot pass for a message.
pub fn shown(path: &Path) -> String {
    one_line(&path.to_string_lossy())
}

pub fn unable(path: &Path, problem: impl std::fmt::Display) -> Failure {
    Failure::Unable(one_line(&format!("{}: {problem}", path.display())))
}

pub fn read(path: &Path) -> Result<String, Failure> {
    let text = if is_stdin(path) { disk::read_text(std::io::stdin(), 0) } else { disk::read(path) };
    text.map_err(|error| unable(path, error))
}

pub fn settings(path: &Path) -> Result<Settings, Failure> {
    let absolute = std::path::absolute(path).map_err(|error| unable(path, error))?;
    let settings =
        SOURCES.settings(absolute.parent().unwrap_or(&absolute)).map_err(|why| Failure::Unable(one_line(&why)))?;
    Ok(Settings { home: Some(SOURCES.home(&disk::real_path(path), &settings)), ..settings })
}

/// The modules that the command has imported.
static SOURCES: LazyLock<Arc<Sources>> = LazyLock::new(Arc::default);

/// Values for the parameters of factories.
#[derive(clap::Args, Default)]
pub struct Bind {
    /// Give a factory's parameter a value, written in Python. May be repeated.
    #[arg(long = "bind", value_name = "NAME=VALUE", value_parser = binding)]
    bindings: Vec<(SmolStr, String)>,
}

fn binding(text: &str) -> Result<(SmolStr, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(_, value)| !value.trim().is_empty()).ok_or("write it as `n=16`")?;
    Ok((name.trim().into(), value.trim().into()))
}

impl Bind {
    pub fn choices(&self) -> Choices {
        Choices { bindings: self.bindings.clone(), ..Choices::default() }
    }

    /// Fails if some name is none of the parameters that have been given values.
    pub fn require_used(&self, bound: &[SmolStr]) -> Result<(), Failure> {
        match self.bindings.iter().find(|(name, _)| !bound.contains(name)) {
            Some((name, _)) => {
                Err(Failure::Unable(one_line(&format!("`--bind` names `{name}`, but no factory has such a parameter"))))
            }
            None => Ok(()),
        }
    }
}

impl File {
    pub fn open(path: &Path) -> Result<File, Failure> {
        File::open_with(path, Choices::default())
    }

    pub fn open_with(path: &Path, choices: Choices) -> Result<File, Failure> {
        File::of(path, read(path)?, Settings { choices, ..settings(path)? })
    }

    pub fn of(path: &Path, text: String, settings: Settings) -> Result<File, Failure> {
        let (notebook, code) =
            match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ipynb")) {
                true => Notebook::read(text).map(|(notebook, code)| (Some(notebook), code)),
                false => Ok((None, text)),
            }
            .map_err(|error| unable(path, format!("it is not a Jupyter notebook of format 4: {error}")))?;
        let document =
            Document::of(Language::of_path(&path.to_string_lossy()), &code).map_err(|error| unable(path, error))?;
        Ok(File { path: path.into(), analysis: Analysis::new(document, settings, Purpose::Batch, None), notebook })
    }

    pub fn severity(&self, found: &Diagnostic) -> Severity {
        self.analysis.settings.severity(found.rule).unwrap_or(Severity::Hint)
    }

    /// What is stored.
    pub fn text(&self) -> String {
        self.edited(&[])
    }

    pub fn edited(&self, edits: &[TextEdit]) -> String {
        let plain = || apply_edits(&self.analysis.document.text(), edits);
        self.notebook.as_ref().map_or_else(plain, |notebook| notebook.edited(edits))
    }

    /// The number of the notebook's cell that holds an offset.
    pub fn cell(&self, offset: TextSize) -> Option<usize> {
        Some(self.notebook.as_ref()?.cell_at(offset)?.0)
    }

    /// Its path, with the cell that holds an offset.
    pub fn label(&self, offset: TextSize) -> String {
        format!("{}{}", shown(&self.path), self.cell(offset).map_or(String::new(), |cell| format!(":cell {cell}")))
    }

    /// The line and column of an offset, counted from 1 and in characters. A byte-order mark is no character,
    /// and each cell of a notebook counts its own lines.
    pub fn line_column(&self, offset: TextSize) -> (u32, u32) {
        let document = &self.analysis.document;
        let position = document.position(offset, Encoding::Utf32);
        let has_mark = position.line == 0
            && position.column > 0
            && document.slice(document.line_at(offset)).starts_with('\u{feff}');
        let cell = self.notebook.as_ref().and_then(|notebook| notebook.cell_at(offset));
        (
            position.line + 1 - cell.map_or(0, |(_, start)| document.position(start, Encoding::Utf8).line),
            position.column + u32::from(!has_mark),
        )
    }

    /// `path:line:column`
    pub fn place(&self, offset: TextSize) -> String {
        let (line, column) = self.line_column(offset);
        format!("{}:{line}:{column}", self.label(offset))
    }
}

/// Writes a file that must not exist yet.
pub fn create(path: &Path, text: &str) -> Result<(), Failure> {
    let write =
        |mut file: std::fs::File| file.write_all(text.as_bytes()).inspect_err(|_| drop(std::fs::remove_file(path)));
    let written = std::fs::File::create_new(path).and_then(write);
    written.map_err(|error| unable(path, format!("cannot create it: {error}")))
}

/// Replaces a file's contents at once or not at all, keeping its permissions and any link to it.
pub fn replace(path: &Path, text: &str) -> Result<(), Failure> {
    let write = || -> std::io::Result<()> {
        let real = path.canonicalize()?;
        let old = real.metadata()?;
        if old.permissions().readonly() {
            return Err(std::io::Error::other("the file is read-only"));
        }
        let mut new = tempfile::NamedTempFile::new_in(real.parent().unwrap_or(&real))?;
        new.write_all(text.as_bytes())?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only the superuser may give a file away, and only a member may give it to a group.
            let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()))
                .or_else(|_| fchown(new.as_file(), None, Some(old.gid())));
        }
        new.as_file().set_permissions(old.permissions())?;
        new.as_file().sync_all()?;
        new.persist(real)?;
        Ok(())
    };
    write().map_err(|error| unable(path, format!("cannot write it, so it is unchanged: {error}")))
}

/// The named files, and the Python files, notebooks and Relay files that version control does not ignore in the named folders.
pub fn source_files(paths: &[PathBuf]) -> Vec<Result<PathBuf, Failure>> {
    let here = [PathBuf::from(".")];
    let mut files = Vec::new();
    for path in if paths.is_empty() { &here } else { paths } {
        if !path.is_dir() {
            files.push(Ok(path.clone()));
            continue;
        }
        files.extend(disk::source_files(path).map(|found| match found {
            Ok(file) => Ok(file.strip_prefix(".").unwrap_or(&file).into()),
            Err((folder, error)) => Err(unable(&folder, error)),
        }));
    }
    files
}

/// Works on files in parallel. One that a folder has brought in may fail unheard, if it has nothing to do with TVM.
pub fn for_each_source<T: Send>(
    found: Vec<Result<PathBuf, Failure>>,
    named: &[PathBuf],
    work: impl Fn(&Path) -> Result<T, Failure> + Sync,
) -> Vec<Result<T, Failure>> {
    let outcome = |path: PathBuf| match work(&path) {
        Err(_) if !named.contains(&path) && disk::is_unreadable_plain_python(&path) => None,
        result => Some(result),
    };
    // A few files take most of the time, so each is a job of its own.
    found
        .into_par_iter()
        .with_max_len(1)
        .filter_map(|path| path.map_or_else(|failure| Some(Err(failure)), outcome))
        .collect()
}

pub fn unified_diff(path: &Path, old: &str, new: &str) -> String {
    let name = shown(path);
    similar::TextDiff::from_lines(old, new).unified_diff().header(&name, &name).to_string()
}
