//! The folders in which Python would look for an import. Nothing is run to find them.

use std::path::{Path, PathBuf};

use super::read_within;

/// The variables that name the active environment, strongest first.
const ACTIVE: [&str; 2] = ["VIRTUAL_ENV", "CONDA_PREFIX"];

/// A folder that holds top-level modules.
#[derive(Clone, Debug, PartialEq)]
pub struct Root {
    pub folder: PathBuf,
    pub is_installed: bool,
}

impl Root {
    pub fn of_project(folder: impl Into<PathBuf>) -> Root {
        Root { folder: folder.into(), is_installed: false }
    }
}

/// The folders of `PYTHONPATH`.
pub fn python_path() -> Vec<Root> {
    let listed = std::env::var_os("PYTHONPATH").unwrap_or_default();
    let folders = std::env::split_paths(&listed).filter(|folder| !folder.as_os_str().is_empty());
    folders.filter_map(|folder| std::path::absolute(folder).ok()).map(Root::of_project).collect()
}

/// The environment of the chosen interpreter, or the active one, or else the nearest `.venv`.
pub fn find(folder: &Path, interpreter: Option<&Path>) -> Option<PathBuf> {
    // The path may be that of the environment, and on Windows conda keeps the interpreter directly in that folder.
    let of_interpreter =
        |program: &Path| program.ancestors().take(3).find(|home| site_packages(home).is_some()).map(Into::into);
    let active = || ACTIVE.iter().filter_map(std::env::var_os).find(|path| !path.is_empty()).map(PathBuf::from);
    let nearest = || folder.ancestors().map(|outer| outer.join(".venv")).find(|environment| environment.is_dir());
    interpreter.filter(|path| path.is_absolute()).and_then(of_interpreter).or_else(active).or_else(nearest)
}

fn site_packages(environment: &Path) -> Option<PathBuf> {
    let versions = environment.join("lib").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    versions
        .chain([environment.join("Lib")])
        .map(|library| library.join("site-packages"))
        .filter(|packages| packages.is_dir())
        .max()
}

/// The `site-packages` of an environment, and the folders that its `.pth` files and editable installs add.
pub fn packages(environment: &Path) -> Vec<Root> {
    let Some(packages) = site_packages(environment) else { return Vec::new() };
    let mut files: Vec<PathBuf> =
        packages.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    files.sort();
    let mut roots = vec![Root { folder: packages.clone(), is_installed: true }];
    for file in files {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let text = || read_within(&packages, &file).unwrap_or_default();
        if name.ends_with(".pth") {
            roots.extend(listed_folders(&text()).map(|folder| Root::of_project(packages.join(folder))));
        } else if name.starts_with("__editable__") && name.ends_with("_finder.py") {
            roots.extend(mapped_folders(&text()).into_iter().map(Root::of_project));
        }
    }
    roots
}

/// Python runs the lines of a `.pth` file that start with `import`, and takes the others as folders.
fn listed_folders(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .map(str::trim_end)
        .filter(|line| !line.is_empty() && !line.starts_with('#') && !line.starts_with("import "))
}

/// The folders around the packages in the `MAPPING = {'name': 'folder'}` that setuptools writes.
fn mapped_folders(finder: &str) -> Vec<PathBuf> {
    let mapping = finder.lines().find(|line| line.starts_with("MAPPING")).unwrap_or("");
    let strings: Vec<&str> = mapping.split('\'').skip(1).step_by(2).collect();
    let folder = |[name, path]: &[&str; 2]| {
        let path = PathBuf::from(path.replace("\\\\", "\\"));
        path.parent().filter(|_| path.ends_with(name)).map(Path::to_path_buf)
    };
    strings.as_chunks().0.iter().filter_map(folder).collect()
}
