//! `T.target`. What TVM fills in from the machine it runs on, such as an LLVM triple or a GPU's architecture, is
//! left out.

use smol_str::SmolStr;

use crate::frontend::args::{Args, given, plain_attr};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::{Attr, Attrs, Why};

pub const BUILTINS: &[Builtin] = &[Builtin::new("target", |lowerer, args| lowerer.target(args))];

const THREADS: &str = "max_num_threads";
const BLOCK: &str = "max_threads_per_block";
const SHARED: &str = "max_shared_memory_per_block";
const WARP: &str = "thread_warp_size";

type Limits = &'static [(&'static str, i64)];

/// Each kind of target with its keys and the limits that it has unless told otherwise.
const KINDS: &[(&str, &str, Limits)] = &[
    ("c", "cpu", &[]),
    ("cuda", "cuda gpu", &[(THREADS, 1024), (WARP, 32)]),
    ("ext_dev", "", &[]),
    ("hexagon", "hexagon cpu", &[]),
    ("llvm", "cpu", &[]),
    ("metal", "metal gpu", &[(THREADS, 256), (BLOCK, 256), (SHARED, 32768), (WARP, 16), ("max_function_args", 31)]),
    ("nvptx", "cuda gpu", &[(THREADS, 1024), (WARP, 32)]),
    ("opencl", "opencl gpu", &[(THREADS, 256), (BLOCK, 256), (SHARED, 16384), (WARP, 1)]),
    ("rocm", "rocm gpu", &[(THREADS, 256), (BLOCK, 256), (SHARED, 65536), (WARP, 64)]),
    ("vulkan", "vulkan gpu", &[(THREADS, 256), (BLOCK, 256), (WARP, 1)]),
    ("webgpu", "webgpu gpu", &[(THREADS, 256), (SHARED, 32768), (WARP, 1)]),
];

/// The tags of GPUs by how they start, each with its kind and the limits that it sets. The first that fits counts.
const TAGS: &[(&str, &str, Limits)] = &[
    ("apple/m1-gpu-restricted", "metal", &[(WARP, 32)]),
    ("apple/m", "metal", &[(BLOCK, 1024), (WARP, 32)]),
    ("nvidia/jetson-agx-thor", "cuda", &[(BLOCK, 1024), (SHARED, 232_448)]),
    ("nvidia/", "cuda", &[(BLOCK, 1024), (SHARED, 49_152)]),
];

/// As much of a tag's settings as factories ask for.
fn tag_settings(tag: &str) -> Option<Attrs> {
    let (_, kind, limits) = TAGS.iter().find(|(start, ..)| tag.starts_with(start) && !tag.contains(' '))?;
    let mut given = Attrs(vec![("kind".into(), Attr::Str((*kind).into()))]);
    limits.iter().for_each(|(key, limit)| given.set(*key, Attr::Int(*limit)));
    settings(&Attr::Map(given))
}

/// The settings of a target that is given as a kind, a dict or another target.
fn settings(target: &Attr) -> Option<Attrs> {
    let mut given = match target {
        Attr::Str(_) => Attrs(vec![("kind".into(), target.clone())]),
        Attr::Map(given) => given.clone(),
        Attr::Call(name, made) if name == "target" => return settings(made.first()?),
        _ => return None,
    };
    let name = given.get("kind")?.as_str()?;
    let Some((_, keys, limits)) = KINDS.iter().find(|(kind, ..)| *kind == name) else {
        // A string may be a tag or a command line, which only TVM can spell out.
        return matches!(target, Attr::Map(_)).then_some(given);
    };
    let device = given.get("device").filter(|device| !keys.split_whitespace().any(|key| device.as_str() == Some(key)));
    let keys = device.cloned().into_iter().chain(keys.split_whitespace().map(|key| Attr::Str(key.into())));
    if name == "webgpu"
        && given.get(WARP).is_none()
        && given.get("supports_subgroups").and_then(Attr::as_int).is_some_and(|flag| flag != 0)
    {
        given.set(WARP, Attr::Int(32));
    }
    let usual = [("keys", Attr::List(keys.collect())), ("tag", Attr::Str("".into()))];
    for (key, value) in usual.into_iter().chain(limits.iter().map(|(key, limit)| (*key, Attr::Int(*limit)))) {
        if given.get(key).is_none() {
            given.set(key, value);
        }
    }
    if let Some(host) = given.get("host") {
        given.set("host", Attr::Map(settings(host)?));
    }
    Some(given)
}

/// The settings of a value that is a target.
fn as_target(value: &Value) -> Option<Attrs> {
    let Value::Attr(attr) = value else { return None };
    let Attr::Call(_, made) = &**attr else { return None };
    settings(attr).or_else(|| tag_settings(made.first()?.as_str()?))
}

/// The settings of the target whose member of this name a value is.
fn owner(value: &Value, member: &str) -> Option<Attrs> {
    if let Value::Bound(bound) = value
        && bound.1 == member
    {
        as_target(&bound.0)
    } else {
        None
    }
}

fn plain_value(attr: &Attr) -> Option<Value> {
    match attr {
        Attr::Int(number) => Some(Value::Int(*number)),
        Attr::Bool(truth) => Some(Value::Bool(*truth)),
        Attr::Str(text) => Some(Value::Str(text.clone())),
        Attr::List(items) => items.iter().map(plain_value).collect::<Option<_>>().map(Value::List),
        _ => None,
    }
}

impl Lowerer<'_> {
    /// The name of the kind of a target, or of `target.kind`.
    pub fn target_kind(&self, value: &Value) -> Option<SmolStr> {
        as_target(value).or_else(|| owner(value, "kind"))?.get("kind")?.as_str().map(Into::into)
    }

    /// An attribute of a target, of its `kind` or of its `attrs`.
    pub fn target_member(&self, base: &Value, name: &str) -> Option<Value> {
        let member = || Some(Value::Bound((base.clone(), name.into()).into()));
        match (as_target(base), name) {
            (Some(_), "kind" | "attrs") => member(),
            // TVM adds `arm_cpu` for the processors and triples that it knows as Arm's.
            (Some(target), "keys") if ["mcpu", "mtriple"].iter().any(|key| target.get(key).is_some()) => None,
            (Some(target), "keys") => plain_value(target.get(name)?),
            // TVM had these as attributes up to 0.23.
            (Some(target), THREADS | WARP | SHARED) => plain_value(target.get(name)?),
            (None, "name") => owner(base, "kind").and_then(|_| self.target_kind(base)).map(Value::Str),
            (None, "get") => owner(base, "attrs").and_then(|_| member()),
            _ => None,
        }
    }

    /// What `target.attrs` has under a key. Only of the limits is it known that a target lacks them.
    pub fn target_attribute(&self, attrs: &Value, key: &Value) -> Eval<Option<Value>> {
        let (target, key) = owner(attrs, "attrs").zip(key.as_str()).ok_or(Why::Host)?;
        let is_listed = KINDS.iter().any(|(kind, ..)| target.get("kind").and_then(Attr::as_str) == Some(kind));
        match target.get(&key) {
            _ if target.get("from_device").is_some() => Err(Why::Host),
            Some(value) => plain_value(value).map(Some).ok_or(Why::Host),
            None if is_listed && [THREADS, BLOCK, SHARED, WARP].contains(&key.as_str()) => Ok(None),
            None => Err(Why::Host),
        }
    }

    pub fn target(&mut self, args: &Args) -> Eval<Value> {
        let ([target], [host]) = self.bind_args(args, ["target_config"], ["host"])?;
        // A tag stays as it is written, since only some of its settings are known.
        if let Some(tag) = target.value.as_str().filter(|tag| given(host).is_none() && tag_settings(tag).is_some()) {
            return Ok(Value::of_attr(Attr::Call("target".into(), vec![Attr::Str(tag)].into())));
        }
        let read = |value: &Value| plain_attr(value).as_ref().and_then(settings).ok_or(Why::Host);
        let mut target = read(&target.value)?;
        if let Some(host) = given(host) {
            target.set("host", Attr::Map(read(&host.value)?));
        }
        Ok(Value::of_attr(Attr::Call("target".into(), vec![Attr::Map(target)].into())))
    }
}
