//! Imports. An imported name costs nothing until it is read. Then its module runs, with its own imports as lazy.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};

use rustc_hash::FxHashSet;
use smol_str::{SmolStr, format_smolstr};

use super::heap::Module;
use super::{ANY_NAME, Frame, ObjectId, Read, UNKNOWN, math_members};
use crate::frontend::args::Place;
use crate::frontend::lowerer::{Lowerer, Mode};
use crate::frontend::namespace::resolve_path;
use crate::frontend::tir::{LAYOUT_MODULE, layout_names};
use crate::frontend::value::{Eval, Value};
use crate::ir::Why;
use crate::syntax::ast;
use crate::syntax::{Source, Tree};
use crate::text::is_word;

/// How long a chain of modules may be of which each needs the next to run.
const DEPTH: usize = 32;

/// The comment on an `import *` that stands for IPython's `%run`.
pub const RUN_AS_SCRIPT: &str = "# as a script";

/// Packages that are modelled, or whose Python only leads to native code.
const NOT_FOLLOWED: &str = "__future__ abc argparse ast asyncio builtins collections concurrent contextlib copy csv ctypes \
    dataclasses datetime enum functools gc glob hashlib importlib inspect io itertools json logging math multiprocessing \
    numbers operator os pathlib pickle platform queue random re shutil socket string struct subprocess sys tempfile \
    textwrap threading time traceback types typing unittest uuid warnings weakref \
    IPython jax matplotlib ml_dtypes numpy onnx onnxruntime pandas pydantic pytest scipy tensorflow tilelang torch \
    torchvision tqdm transformers triton tvm tvm_ffi typing_extensions";

/// The parts of TVM that are libraries of kernels, written in Python.
const TVM_LIBRARIES: [&str; 10] = [
    "tvm.backend",
    "tvm.relax.backend.gpu_generic",
    "tvm.relax.backend_tir",
    "tvm.relax.frontend.nn.llm",
    "tvm.relax.frontend.tflite",
    "tvm.s_tir.tensor_intrin",
    "tvm.tir.tensor_intrin",
    "tvm.tirx.lang",
    LAYOUT_MODULE,
    "tvm.tirx.operator.intrinsics",
];

/// A Python file.
#[derive(Default)]
pub struct File {
    /// Empty for text that is in no file.
    pub path: PathBuf,
    /// The folder that holds its outermost package, or else itself.
    pub root: PathBuf,
    /// The dotted name of its package, which is its own name if it is an `__init__.py`.
    pub package: SmolStr,
    /// Empty for the analysed file, whose document has its text.
    pub text: Arc<str>,
    pub tree: Tree,
    pub hash: u64,
    pub origin: Origin,
    /// The functions that make definitions, here and in what it passes on from other modules.
    pub factories: OnceLock<Arc<[SmolStr]>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Origin {
    /// The file that is being analysed.
    #[default]
    Main,
    Project,
    Installed,
    /// The text of a lambda or a generator expression, as a `def`.
    Copy,
}

impl File {
    pub fn is_main(&self) -> bool {
        self.origin == Origin::Main
    }

    pub fn is_copy(&self) -> bool {
        self.origin == Origin::Copy
    }

    pub fn copy() -> Arc<File> {
        static COPY: LazyLock<Arc<File>> = LazyLock::new(|| File { origin: Origin::Copy, ..File::default() }.into());
        COPY.clone()
    }

    pub fn is_package(&self) -> bool {
        self.path.ends_with("__init__.py")
    }

    /// Whether a statement at its top level starts as a call or a store does, and so may change another module.
    fn acts_on_import(&self) -> bool {
        self.tree.top().any(|placed| placed.line().text().trim_start_matches(is_word).starts_with(['.', '[', '(']))
    }
}

/// Finds the files of modules. What implements it does the I/O.
pub trait Resolver: Send + Sync {
    /// The module of an absolute dotted name. A folder without `__init__.py` is an empty one.
    fn find(&self, importer: &File, module: &str) -> Option<Arc<File>>;
    /// Whether a change to this file could change any answer so far.
    fn depends_on(&self, path: &Path) -> bool;
}

/// What an import has bound, until it is read.
pub struct Import {
    pub importer: Arc<File>,
    /// Absolute.
    pub module: SmolStr,
    pub name: Option<SmolStr>,
}

impl Import {
    pub fn is(&self, other: &Import) -> bool {
        (&self.module, &self.name, &self.importer.root) == (&other.module, &other.name, &other.importer.root)
    }

    pub fn path(&self) -> SmolStr {
        self.name.as_ref().map_or(self.module.clone(), |name| format_smolstr!("{}.{name}", self.module))
    }
}

/// Whether the code of a module, or of something in one, is run rather than modelled.
pub fn is_followed(path: &str) -> bool {
    let is_within =
        |package: &str| path.strip_prefix(package).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    if is_within("tvm") {
        let in_layouts = path.strip_prefix(LAYOUT_MODULE).and_then(|rest| rest.split('.').nth(1));
        TVM_LIBRARIES.into_iter().any(is_within) && !layout_names().any(|name| Some(name) == in_layouts)
    } else {
        static PACKAGES: LazyLock<FxHashSet<&str>> = LazyLock::new(|| NOT_FOLLOWED.split(' ').collect());
        !path.starts_with('.') && !path.split('.').next().is_some_and(|top| PACKAGES.contains(top))
    }
}

/// The absolute name of a module as a file writes it. One that climbs out of the file's packages keeps its dots.
pub fn absolute_module(importer: &File, written: &str) -> SmolStr {
    let written: String = written.split_whitespace().collect();
    let name = written.trim_start_matches('.');
    let Some(climbs) = (written.len() - name.len()).checked_sub(1) else { return written.into() };
    let mut parts: Vec<&str> = importer.package.split('.').filter(|part| !part.is_empty()).collect();
    if climbs > 0 && climbs >= parts.len() {
        return written.into();
    }
    parts.truncate(parts.len() - climbs);
    parts.push(name);
    parts.join(".").trim_matches('.').into()
}

/// The name that an import binds, with what it binds it to. `None` for `import *`.
pub fn import_path<'s>(importer: &Arc<File>, source: &Source<'s>, written: &ast::Import) -> Option<(&'s str, Import)> {
    let name = written.name?;
    let (module, member) = match (written.module, written.alias) {
        (Some(module), _) => (absolute_module(importer, source.text(module)), Some(source.text(name).into())),
        (None, Some(_)) => (source.text(name).into(), None),
        (None, None) => (source.token(name.first).into(), None),
    };
    // `from . import x` outside any package.
    let (module, member) = if module.is_empty() { (member.unwrap_or_default(), None) } else { (module, member) };
    Some((
        source.token(written.alias.unwrap_or(name.first)),
        Import { importer: importer.clone(), module, name: member },
    ))
}

impl Lowerer<'_> {
    pub(super) fn run_import(&mut self, at: Place, written: &ast::Import) {
        if at.text().starts_with("from __future__") {
            return;
        }
        let Some((name, import)) = import_path(&self.python.file, at.source, written) else {
            let module = written.module.map_or("", |module| at.source.text(module));
            let is_script = at.source.line_text().trim_end().ends_with(RUN_AS_SCRIPT);
            return self.import_all(&absolute_module(&self.python.file, module), is_script);
        };
        let is_followed = is_followed(&import.path());
        let is_loaded =
            is_followed && self.loads_at_once(&import, written.name.map_or("", |name| at.source.text(name)));
        let mut value = if is_followed { Value::Import(import.into()) } else { self.modelled(&import.path()) };
        // Whether it fails decides what a `try` around it does.
        if is_loaded || self.python.catching > 0 {
            value = self.resolved(value);
            self.python.gaps += usize::from(value.unknown().is_some() || !is_followed);
        }
        self.python.cause = Some(self.excerpt(at).into());
        let scope = self.holder(name);
        scope.into_iter().for_each(|scope| self.rebind(scope, name, value.clone()));
        self.python.cause = None;
    }

    /// A module that has run may change later, and one of the project may be imported for what it does to others.
    fn loads_at_once(&mut self, import: &Import, written: &str) -> bool {
        if !self.python.file.is_main() {
            return false;
        }
        let module =
            if import.name.is_none() && written.starts_with(import.module.as_str()) { written } else { &import.module };
        let Some(file) = self.find_module(&import.importer, module) else { return false };
        if file.origin == Origin::Project && file.acts_on_import() {
            self.load(&file);
        }
        self.python.heap.module(&file.path).is_some()
    }

    fn modelled(&mut self, path: &str) -> Value {
        let (value, evidence) = resolve_path(path);
        self.evidence |= evidence;
        value
    }

    fn import_all(&mut self, module: &str, is_script: bool) {
        let Some(scope) = self.holder(ANY_NAME) else { return };
        if module == "math" {
            return math_members().for_each(|name| self.set_local(name, resolve_path(&format!("math.{name}")).0));
        }
        let importer = self.python.file.clone();
        let file = is_followed(module).then(|| self.find_module(&importer, module)).flatten();
        let Some((loaded, file)) = file.and_then(|file| Some((self.load(&file)?, file))) else {
            self.python.gaps += 1;
            return self.expose(scope);
        };
        let members = self.python.heap.members(loaded.globals);
        let public = match members.iter().find(|(name, _)| name == "__all__") {
            _ if is_script => Some(members.iter().map(|(name, _)| name.clone()).collect()),
            Some((_, all)) => self.items(all).and_then(|all| all.iter().map(Value::as_str).collect::<Option<Vec<_>>>()),
            None => Some(members.iter().map(|(name, _)| name.clone()).filter(|name| !name.starts_with('_')).collect()),
        };
        let Some(public) = public else { return self.expose(scope) };
        for name in public {
            let submodule = || Import { importer: importer.clone(), module: module.into(), name: Some(name.clone()) };
            let value =
                self.python.heap.get(loaded.globals, &name).unwrap_or_else(|| Value::Import(submodule().into()));
            self.set_local(&name, value);
        }
        // A script also runs what an import leaves out.
        for placed in file.tree.top().filter(|placed| is_script && placed.line().text().contains("__name__")) {
            self.forget(placed.alone());
        }
    }

    pub fn find_module(&mut self, importer: &Arc<File>, module: &str) -> Option<Arc<File>> {
        let found = self.python.resolver?.find(importer, module);
        if self.python.heap.is_overlay() {
            self.python.heap.reads.push(Read::Source(
                importer.clone(),
                module.into(),
                found.as_ref().map(|file| file.hash),
            ));
        }
        found
    }

    /// The value itself, or what it imports. An import that is not found stays a path.
    pub fn resolved(&mut self, value: Value) -> Value {
        let Value::Import(import) = value else { return value };
        self.meet_objects();
        if self.python.importing.len() >= DEPTH {
            return UNKNOWN;
        }
        // A package imports its submodules from itself.
        let is_circular = self.python.importing.iter().any(|outer| outer.is(&import));
        self.python.importing.push(import.clone());
        let found = self.follow(&import, is_circular);
        self.python.importing.pop();
        found.unwrap_or_else(|| Value::Path(import.path()))
    }

    fn follow(&mut self, import: &Import, is_circular: bool) -> Option<Value> {
        let file = self.find_module(&import.importer, &import.module);
        let Some(name) = &import.name else { return Some(Value::Ref(self.load(&file?)?.globals)) };
        // The package around one of TVM's libraries is not followed itself.
        let module = file.filter(|_| !is_circular && is_followed(&import.module)).and_then(|file| self.load(&file));
        if let Some(binding) = module.as_ref().and_then(|module| self.python.heap.binding(module.exports, name)) {
            self.python.cause = binding.cause.or(self.python.cause.take());
            return Some(self.resolved(binding.value));
        }
        let submodule = self.find_module(&import.importer, &import.path())?;
        Some(Value::Ref(self.load(&submodule)?.globals))
    }

    /// `module.name`
    pub(super) fn module_attribute(&mut self, globals: ObjectId, file: &Arc<File>, name: &str) -> Eval<Value> {
        if let Some(binding) = self.python.heap.binding(globals, name) {
            self.python.cause = self.python.cause.take().or(binding.cause);
            return Ok(self.resolved(binding.value));
        }
        let submodule =
            file.is_package().then(|| self.find_module(file, &format!("{}.{name}", file.package))).flatten();
        submodule.and_then(|file| self.load(&file)).map(|module| Value::Ref(module.globals)).ok_or(Why::Host)
    }

    /// What a dotted path into one of TVM's libraries leads to.
    pub fn follow_path(&mut self, path: &str) -> Value {
        let import = Import { importer: self.python.file.clone(), module: path.into(), name: None };
        self.resolved(Value::Import(import.into()))
    }

    /// What `from module import name` gives.
    pub fn import_from(&mut self, module: &str, name: &str) -> Value {
        let import = Import { importer: self.python.file.clone(), module: module.into(), name: Some(name.into()) };
        self.resolved(Value::Import(import.into()))
    }

    /// Runs a module, unless that has been done. It does not depend on the code that imports it.
    fn load(&mut self, file: &Arc<File>) -> Option<Module> {
        if let Some(module) = self.python.heap.module(&file.path) {
            return Some(module);
        }
        if self.python.loading as usize >= DEPTH || self.python.interrupt.is_some() {
            return None;
        }
        self.meet_objects();
        let globals = self.python.heap.begin_module(file);
        self.apart(file, |lowerer| {
            lowerer.in_frame(Frame::new(globals, Arc::default()), |lowerer| lowerer.run_tolerantly(file.tree.top()));
            if file.path.ends_with("tvm/tirx/layout.py") {
                for name in layout_names() {
                    lowerer.rebind(globals, name, resolve_path(&format!("{LAYOUT_MODULE}.{name}")).0);
                }
            }
            lowerer.settle(globals, file.tree.top());
        });
        Some(self.python.heap.finish_module(file, globals))
    }

    /// Runs code of another file as plain Python, with the definition, test or call that has asked for it put aside.
    fn apart(&mut self, file: &Arc<File>, body: impl FnOnce(&mut Self)) {
        let mut inner = Lowerer::new(self.cx.unwatched(), Mode::Host);
        inner.python.file = file.clone();
        inner.python.follows_doubt = true;
        inner.python.loading = self.python.loading + 1;
        inner.python.total_budget = self.python.total_budget;
        inner.python.resolver = self.python.resolver;
        inner.python.importing = self.python.importing.clone();
        std::mem::swap(&mut inner.python.heap, &mut self.python.heap);
        body(&mut inner);
        std::mem::swap(&mut inner.python.heap, &mut self.python.heap);
        self.python.total_budget = inner.python.total_budget;
        self.evidence |= inner.evidence;
    }
}
