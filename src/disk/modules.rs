//! Finds and reads the modules that files import. Each is read once, until it is found to have changed.

use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::environment::{self, Root};
use super::read_within;
use crate::frontend::{File, FileOrigin, Resolver};
use crate::syntax::Tree;
use crate::workspace::{Document, Home, Settings};

const PACKAGE_FILE: &str = "__init__.py";

struct Cache<K, V>(Mutex<FxHashMap<K, V>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Cache(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    fn lock(&self) -> MutexGuard<'_, FxHashMap<K, V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Other threads go on while a value is made. If two make it, both get the first.
    fn get(&self, key: K, make: impl FnOnce(&K) -> V) -> V {
        if let Some(known) = self.lock().get(&key) {
            return known.clone();
        }
        let made = make(&key);
        self.lock().entry(key).or_insert(made).clone()
    }
}

/// When a file was last written, and its length.
type Stamp = (Option<SystemTime>, u64);

/// Absent unless the path is a plain file.
fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().filter(|found| found.is_file()).map(|found| (found.modified().ok(), found.len()))
}

/// What has been read so far, for all the files that are analysed.
#[derive(Default)]
pub struct Sources {
    files: Cache<PathBuf, Option<Arc<File>>>,
    stamps: Cache<PathBuf, Option<Stamp>>,
    /// Some import has been looked for in vain.
    has_missed: AtomicBool,
    environments: Cache<PathBuf, Arc<[Root]>>,
    settings: Cache<PathBuf, Result<Settings, String>>,
    /// The documents that an editor has open, which stand in for their files.
    open: Cache<PathBuf, Document>,
}

impl Sources {
    /// Takes note of an editor's text for a file, or that it has closed the file.
    pub fn set_open(&self, path: &Path, document: Option<Document>) {
        match document {
            Some(document) => self.open.lock().insert(path.into(), document),
            None => self.open.lock().remove(path),
        };
        self.files.lock().remove(path);
    }

    /// The settings of an absolute folder, as they were when first asked for.
    pub fn settings(&self, folder: &Path) -> Result<Settings, String> {
        self.settings.get(folder.into(), |folder| super::settings(folder))
    }

    /// Whether nothing has been imported.
    pub fn is_empty(&self) -> bool {
        self.files.lock().is_empty() && !self.has_missed.load(Ordering::Relaxed)
    }

    /// Forgets the files that have changed on disk, have come or have gone, and returns their paths.
    pub fn refresh(&self) -> Vec<PathBuf> {
        let known: Vec<_> = self.stamps.lock().iter().map(|(path, stamp)| (path.clone(), *stamp)).collect();
        let changed: Vec<PathBuf> =
            known.into_iter().filter(|(path, old)| stamp(path) != *old).map(|(path, _)| path).collect();
        for path in &changed {
            self.files.lock().remove(path);
            self.stamps.lock().remove(path);
        }
        self.environments.lock().clear();
        self.settings.lock().clear();
        changed
    }

    fn is_file(&self, path: PathBuf) -> bool {
        self.open.lock().contains_key(&path) || self.stamps.get(path, |path| stamp(path)).is_some()
    }

    /// Where an absolute path is among its packages, and how its imports are found.
    pub fn home(self: &Arc<Self>, path: &Path, settings: &Settings) -> Home {
        let folder = path.parent().unwrap_or(path);
        let packages: Vec<&Path> =
            folder.ancestors().take_while(|outer| self.is_file(outer.join(PACKAGE_FILE))).collect();
        let root = packages.last().and_then(|outermost| outermost.parent()).unwrap_or(folder);
        let names: Vec<_> = packages.iter().rev().filter_map(|package| package.file_name()?.to_str()).collect();
        let mut roots = vec![Root::of_project(root), Root::of_project(folder)];
        roots.dedup();
        roots.extend(settings.python_path.iter().map(Root::of_project));
        roots.extend(environment::python_path());
        let search = roots.iter().map(|root| root.folder.clone()).chain(settings.interpreter.clone()).collect();
        let imports = Imports {
            sources: self.clone(),
            roots,
            folder: folder.into(),
            interpreter: settings.interpreter.clone(),
            installed: Default::default(),
            asked: Mutex::default(),
        };
        Home {
            path: path.into(),
            root: root.into(),
            package: names.join(".").into(),
            search,
            resolver: Arc::new(imports),
        }
    }

    fn file(&self, root: &Root, path: PathBuf, package: &str) -> Option<Arc<File>> {
        self.files.get(path, |path| {
            let open = self.open.lock().get(path).cloned();
            let (text, tree): (Arc<str>, Tree) = match open {
                Some(document) => (document.text().into(), document.tree().clone()),
                // A folder without `__init__.py` is a package too.
                None if path.ends_with(PACKAGE_FILE) && !path.exists() => Default::default(),
                None => read_within(&root.folder, path).ok().map(|text| (text.as_str().into(), Tree::parse(&text)))?,
            };
            Some(Arc::new(File {
                path: path.clone(),
                root: root.folder.clone(),
                package: SmolStr::from(package),
                hash: xxhash_rust::xxh3::xxh3_64(text.as_bytes()),
                text,
                tree,
                origin: if root.is_installed { FileOrigin::Installed } else { FileOrigin::Project },
                factories: Default::default(),
            }))
        })
    }
}

/// The imports of one analysed file, and of the modules that those lead to.
struct Imports {
    sources: Arc<Sources>,
    roots: Vec<Root>,
    folder: PathBuf,
    interpreter: Option<PathBuf>,
    /// The environment is looked for only when an import is not found before it.
    installed: std::sync::OnceLock<Arc<[Root]>>,
    /// Every path whose presence or text has made a difference.
    asked: Mutex<FxHashSet<PathBuf>>,
}

impl Imports {
    fn is_file(&self, path: PathBuf) -> bool {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner).insert(path.clone());
        self.sources.is_file(path)
    }

    fn installed(&self) -> &[Root] {
        self.installed.get_or_init(|| {
            let environment = environment::find(&self.folder, self.interpreter.as_deref());
            environment.map_or(Arc::default(), |found| {
                self.sources.environments.get(found, |found| environment::packages(found).into())
            })
        })
    }

    /// The file of a module under a root, with the name of its package.
    fn locate<'m>(&self, root: &Root, module: &'m str) -> Option<(PathBuf, &'m str)> {
        let stem = module.split('.').fold(root.folder.clone(), |path, part| path.join(part));
        if self.is_file(stem.join(PACKAGE_FILE)) {
            return Some((stem.join(PACKAGE_FILE), module));
        }
        let package = module.rsplit_once('.').map_or("", |(package, _)| package);
        self.is_file(stem.with_extension("py")).then(|| (stem.with_extension("py"), package))
    }
}

impl Resolver for Imports {
    fn find(&self, importer: &File, module: &str) -> Option<Arc<File>> {
        if !module.split('.').all(|part| !part.is_empty() && part.chars().all(crate::text::is_word)) {
            return None;
        }
        let top = module.split('.').next()?;
        // A module's own package comes before any namesake.
        let own = Root { folder: importer.root.clone(), is_installed: importer.origin == FileOrigin::Installed };
        let own = Some(&own).filter(|_| importer.package.split('.').next() == Some(top));
        let roots = || own.into_iter().chain(&self.roots).chain(std::iter::once_with(|| self.installed()).flatten());
        // The first regular package or module of the outermost name hides all others. Without one, any folder serves.
        let owner = roots().find(|root| self.locate(root, top).is_some());
        let mut candidates = owner.into_iter().chain(roots().take_while(|_| owner.is_none()));
        self.sources.has_missed.fetch_or(owner.is_none(), Ordering::Relaxed);
        candidates.find_map(|root| {
            let folder = || Some(root.folder.join(module.replace('.', "/"))).filter(|folder| folder.is_dir());
            let (path, package) = self.locate(root, module).or_else(|| Some((folder()?.join(PACKAGE_FILE), module)))?;
            self.sources.file(root, path, package)
        })
    }

    fn depends_on(&self, path: &Path) -> bool {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner).contains(path)
    }
}
