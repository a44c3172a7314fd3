//! The names of the buffers that Python helpers make.
//!
//! TVM names a buffer only when the text of a definition assigns it. Until the function is finished, such a buffer
//! goes by a name from the code that made it, which messages can use.

use rustc_hash::FxHashMap;
use smol_str::{SmolStr, format_smolstr};

use crate::frontend::lowerer::Lowerer;
use crate::frontend::python::Object;
use crate::frontend::value::{Builtin, Value};
use crate::ir::tir::Body;
use crate::ir::walk::{Node, Walker};
use crate::ir::{Buffer, BufferData, Naming, Opaque, PrimKind, Symbol};

/// Each with the name that the definition has given it, if any.
pub type HelperBuffers = FxHashMap<Buffer, Option<(SmolStr, Naming)>>;

/// The attribute by which TVM marks a class whose instances a definition may assign.
pub const META_CLASS: &str = "_is_meta_class";

/// How deeply tuples and objects are searched for buffers. Objects may refer to each other.
const DEEPEST: usize = 4;

pub const BUILTINS: &[Builtin] = &[Builtin::python("meta_class", |lowerer, args| {
    let class = lowerer.one(args, "cls")?.value.clone();
    if let Value::Ref(id) = class {
        lowerer.python.heap.set(id, META_CLASS, Value::Bool(true));
    }
    Ok(class)
})];

impl Lowerer<'_> {
    /// Gives the name of an assignment's target to the unnamed buffers in its value.
    pub(super) fn name_buffers(&mut self, name: &str, value: &Value) {
        if !self.tir.helper_buffers.is_empty() {
            self.name_parts(name.into(), value, self.naming(), 0);
        }
    }

    fn name_parts(&mut self, name: SmolStr, value: &Value, naming: Naming, depth: usize) {
        if let Some(buffer) = named_buffer(value, depth > 0) {
            if let Some(unnamed @ None) = self.tir.helper_buffers.get_mut(buffer) {
                *unnamed = Some((name, naming));
            }
            return;
        }
        if depth == DEEPEST {
            return;
        }
        for (suffix, part) in self.parts_with_names(value) {
            self.name_parts(format_smolstr!("{name}_{suffix}"), &part, Naming::Generated, depth + 1);
        }
    }

    /// The items of a sequence by position, or the fields of an instance of a `T.meta_class`.
    fn parts_with_names(&mut self, value: &Value) -> Vec<(SmolStr, Value)> {
        // TVM takes a subclass not to own what the constructor of its base has made.
        if let (Value::Ref(id), Some(Object::Instance { class: Value::Ref(class), .. })) = (value, self.object(value))
            && self.python.heap.get(class, META_CLASS).is_some()
        {
            return self.python.heap.members(*id);
        }
        let Some(items) = self.items(value) else { return Vec::new() };
        items.iter().enumerate().map(|(index, item)| (format_smolstr!("{index}"), item.clone())).collect()
    }

    /// The body of the finished function, with those buffers under their final names.
    pub(super) fn with_final_names(&mut self, body: Body) -> Body {
        let buffers = std::mem::take(&mut self.tir.helper_buffers);
        if buffers.is_empty() {
            return body;
        }
        let mut renaming = Renaming { names: buffers, renamed: FxHashMap::default(), is_blocked: false };
        let renamed = body.rewritten(&mut renaming);
        if renaming.is_blocked { body } else { renamed }
    }
}

struct Renaming {
    names: HelperBuffers,
    renamed: FxHashMap<Buffer, Buffer>,
    /// Code that is carried along as text mentions one of the buffers.
    is_blocked: bool,
}

impl Walker for Renaming {
    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.renamed.get(buffer).cloned()
    }

    fn define_buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        let mut new = buffer.descend(self);
        if let Some(name) = self.names.remove(buffer) {
            let (name, naming) = name.unwrap_or(("buffer".into(), Naming::Generated));
            new = Some(BufferData { name, naming, ..(**new.as_ref().unwrap_or(buffer)).clone() }.into());
        }
        self.renamed.insert(buffer.clone(), new.clone()?);
        new
    }

    fn opaque(&mut self, code: &Opaque) {
        let is_renamed = |used: &Symbol| matches!(used, Symbol::Buffer(buffer) if self.renamed.contains_key(buffer));
        self.is_blocked |= code.uses.iter().any(is_renamed);
    }
}

/// The buffer that a value names. An element is only a value, unless it is a mutable scalar that has just been made.
fn named_buffer(value: &Value, is_field: bool) -> Option<&Buffer> {
    match value {
        Value::Buffer(buffer) => Some(buffer),
        Value::Meta(inner) if matches!(**inner, Value::Prim(_)) => named_buffer(inner, true),
        Value::Prim(element) if let Some(PrimKind::Load(buffer, _)) = element.kind() => {
            Some(buffer).filter(|buffer| is_field && buffer.is_scalar)
        }
        _ => None,
    }
}
