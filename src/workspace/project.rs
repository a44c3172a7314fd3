//! The TVM release that a project uses, read from its files. Nothing is run.

use std::path::Path;

use crate::dialect::Version;

const REQUIREMENTS: [&str; 2] = ["pyproject.toml", "requirements.txt"];
const ENVIRONMENTS: [&str; 2] = [".venv", "venv"];

/// Where the package has kept its version, newest first.
const VERSION_FILES: [&str; 3] = ["_version.py", "libinfo.py", "_ffi/libinfo.py"];

/// What the project around `folder` has installed in its own environment, or else pins.
pub fn tvm_version(folder: &Path, read: &impl Fn(&Path) -> Option<String>) -> Option<Version> {
    let is_root = |folder: &&Path| {
        REQUIREMENTS.iter().chain(&["tvmscript.toml", ".git/HEAD"]).any(|name| read(&folder.join(name)).is_some())
    };
    let root = folder.ancestors().find(is_root)?;
    match ENVIRONMENTS.iter().find_map(|name| installed(&root.join(name), read)) {
        Some(version) => Version::of_release(&version),
        None => REQUIREMENTS.iter().find_map(|name| pinned(&read(&root.join(name))?)),
    }
}

fn installed(environment: &Path, read: &impl Fn(&Path) -> Option<String>) -> Option<String> {
    let config = read(&environment.join("pyvenv.cfg"))?;
    let python = config.lines().find_map(|line| line.strip_prefix("version")?.split_once("= "))?.1;
    let series: Vec<&str> = python.split('.').take(2).collect();
    let libraries = [format!("lib/python{}", series.join(".")), "Lib".into()];
    let mut paths = libraries.iter().flat_map(|library| {
        VERSION_FILES.iter().map(move |name| environment.join(library).join("site-packages/tvm").join(name))
    });
    let stated = |line: &str| Some(line.strip_prefix("__version__ =")?.split(['"', '\'']).nth(1)?.to_string());
    paths.find_map(|path| read(&path)?.lines().find_map(stated))
}

fn pinned(requirements: &str) -> Option<Version> {
    requirements.lines().filter(|line| line.contains("==")).find_map(|line| {
        let code = line.split('#').next()?.replace(' ', "").replace('_', "-").to_lowercase();
        Version::of_release(code.split_once("apache-tvm==")?.1.split(['"', '\'', ';', ',', '\\']).next()?)
    })
}
