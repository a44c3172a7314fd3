//! `T.target`. What TVM fills in from the machine it runs on, such as an LLVM triple or a GPU's architecture, is
//! left out.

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
    ("rocm", "rocm gpu", &[(THREADS, 256), (BLOCK, 256), (SHARED, 65536), (WARP, 64)]),
    ("webgpu", "webgpu gpu", &[(THREADS, 256), (SHARED, 32768), (WARP, 1)]),
];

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
    let keys = given.get("device").cloned().into_iter().chain(keys.split_whitespace().map(|key| Attr::Str(key.into())));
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

impl Lowerer<'_> {
    pub fn target(&mut self, args: &Args) -> Eval<Value> {
        let ([target], [host]) = self.bind_args(args, ["target_config"], ["host"])?;
        let read = |value: &Value| plain_attr(value).as_ref().and_then(settings).ok_or(Why::Host);
        let mut target = read(&target.value)?;
        if let Some(host) = given(host) {
            target.set("host", Attr::Map(read(&host.value)?));
        }
        Ok(Value::of_attr(Attr::Call("target".into(), vec![Attr::Map(target)].into())))
    }
}
