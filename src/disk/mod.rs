//! What the server and the command line read of their own accord: the files of a folder, settings and imports.
//!
//! The folder may be a stranger's. So only plain files are opened, since a pipe or a device may never end, and no
//! symbolic link leads out of it.

mod environment;
mod modules;

use std::cell::OnceCell;
use std::io::{Error, Read, Result};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

pub use self::modules::Sources;
use crate::text::MAX_FILE_BYTES;
use crate::workspace::{Settings, TooLarge};

const SOURCES: [&str; 4] = ["py", "ipynb", "relay", "rly"];
/// The later ones override the earlier.
const IGNORE_FILES: [&str; 3] = [".git/info/exclude", ".gitignore", ".ignore"];

/// All of a text. `length` is what it is expected to have.
pub fn read_text(input: impl Read, length: u64) -> Result<String> {
    let (limit, mut bytes) = (MAX_FILE_BYTES as u64, Vec::new());
    if length <= limit {
        bytes.reserve(length as usize);
        input.take(limit + 1).read_to_end(&mut bytes)?;
    }
    if length.max(bytes.len() as u64) > limit {
        return Err(Error::other(TooLarge));
    }
    String::from_utf8(bytes).map_err(|_| Error::other("the file is not UTF-8; save it in that encoding"))
}

pub fn read(path: &Path) -> Result<String> {
    let file = std::fs::File::open(path)?;
    read_text(&file, file.metadata()?.len())
}

/// The ASCII of a file that is in another encoding than UTF-8. It serves only to look for words.
pub fn other_encoding(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes)).ok()?;
    std::str::from_utf8(&bytes).err()?;
    // The zeros of UTF-16 would hide the words.
    bytes.retain(|byte| *byte != 0);
    Some(String::from_utf8_lossy(&bytes).into())
}

/// Whether a file is in another encoding than UTF-8, and has none of the words that TVMScript needs.
pub fn is_unreadable_plain_python(path: &Path) -> bool {
    let is_plain =
        |text: String| !["tvm", "prim_func", "ir_module", "R.function"].iter().any(|word| text.contains(word));
    path.extension().is_some_and(|extension| extension == "py") && other_encoding(path).is_some_and(is_plain)
}

/// Reads a plain file that lies under `folder` once all links are followed.
pub fn read_within(folder: &Path, path: &Path) -> Result<String> {
    if path.metadata()?.is_file() && path.canonicalize()?.starts_with(folder.canonicalize()?) {
        return read(path);
    }
    Err(Error::other("it is not read, since it is no plain file or is a link that leaves its folder"))
}

/// The path by which imports know a file, however it is spelt.
pub fn real_path(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let folder = absolute.parent().and_then(|folder| folder.canonicalize().ok());
    folder.zip(absolute.file_name()).map_or(absolute.clone(), |(folder, name)| folder.join(name))
}

/// The settings for the sources in an absolute folder.
pub fn settings(folder: &Path) -> std::result::Result<Settings, String> {
    let unreadable = OnceCell::new();
    let found = Settings::nearest(folder, |path| {
        let holder = folder.ancestors().find(|holder| path.starts_with(holder))?;
        read_within(holder, path)
            .inspect_err(|error| {
                // The other files belong to other tools, and are not ours to complain about.
                if path.ends_with("tvmscript.toml") && path.symlink_metadata().is_ok() {
                    unreadable.get_or_init(|| format!("{}: {error}", path.display()));
                }
            })
            .ok()
    });
    let found = unreadable.into_inner().map_or(found, Err)?;
    // A link could lead out of the project, as `..` could.
    let is_inside = |entry: &&PathBuf| {
        let real = entry.canonicalize().ok().zip(found.folder.canonicalize().ok());
        real.map_or(!entry.exists(), |(entry, project)| entry.starts_with(project))
    };
    match found.python_path.iter().find(|entry| !is_inside(entry)) {
        Some(entry) => Err(format!("`python-path` cannot lead out of the project, as {} does", entry.display())),
        None => Ok(found),
    }
}

/// The ignore files of a folder, and of those around it.
struct Rules {
    own: Gitignore,
    outer: Option<Rc<Rules>>,
}

impl Rules {
    fn of(folder: &Path, outer: Option<Rc<Rules>>) -> Option<Rc<Rules>> {
        let mut builder = GitignoreBuilder::new(folder);
        for text in IGNORE_FILES.iter().filter_map(|name| read_within(folder, &folder.join(name)).ok()) {
            // Like Git, pass over a line that is no pattern.
            text.trim_start_matches('\u{feff}').lines().for_each(|line| drop(builder.add_line(None, line)));
        }
        let outer = outer.filter(|_| !is_repository(folder));
        match builder.build() {
            Ok(own) if !own.is_empty() => Some(Rc::new(Rules { own, outer })),
            _ => outer,
        }
    }

    fn ignore(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = std::iter::successors(Some(self), |rules| rules.outer.as_deref())
            .map(|rules| rules.own.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

fn is_repository(folder: &Path) -> bool {
    folder.join(".git").symlink_metadata().is_ok()
}

/// The Python files, notebooks and Relay files under a folder, in order, or why a folder cannot be listed. Links, hidden
/// files and those that version control ignores are left out.
///
/// `ignore`'s own walk is of no use here: it opens whatever is named `.gitignore`.
pub fn source_files(folder: &Path) -> impl Iterator<Item = std::result::Result<PathBuf, (PathBuf, Error)>> {
    let real = folder.canonicalize().unwrap_or_else(|_| folder.into());
    let depth = real.ancestors().position(is_repository).unwrap_or(0);
    let around: Vec<&Path> = real.ancestors().skip(1).take(depth).collect();
    let rules = around.into_iter().rev().fold(None, |outer, folder| Rules::of(folder, outer));
    // Each path is relative to the folder, and comes with whether it is one itself.
    let mut pending = vec![(PathBuf::new(), true, rules)];
    std::iter::from_fn(move || {
        loop {
            let (path, is_folder, outer) = pending.pop()?;
            if !is_folder {
                return Some(Ok(folder.join(path)));
            }
            let mut entries = match listing(&real.join(&path)) {
                Ok(entries) => entries,
                Err(error) => return Some(Err((folder.join(path), error))),
            };
            let rules = Rules::of(&real.join(&path), outer);
            entries.sort_by(|one, other| other.cmp(one));
            for (name, is_folder) in entries {
                let path = path.join(name);
                if rules.as_ref().is_none_or(|rules| !rules.ignore(&real.join(&path), is_folder)) {
                    pending.push((path, is_folder, rules.clone()));
                }
            }
        }
    })
}

/// The names of the folders and sources in a folder, each with whether it is a folder.
fn listing(folder: &Path) -> Result<Vec<(PathBuf, bool)>> {
    let mut found = Vec::new();
    for entry in folder.read_dir()? {
        let (kind, name) = entry.and_then(|entry| Ok((entry.file_type()?, PathBuf::from(entry.file_name()))))?;
        let is_source = name.extension().is_some_and(|own| SOURCES.iter().any(|known| own.eq_ignore_ascii_case(known)));
        if (kind.is_dir() || kind.is_file() && is_source) && !name.to_string_lossy().starts_with('.') {
            found.push((name, kind.is_dir()));
        }
    }
    Ok(found)
}
