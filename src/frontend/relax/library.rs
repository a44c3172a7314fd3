//! Calls to TVM's Python library, outside `R`, that make Relax values.

use crate::frontend::args::{Args, given};
use crate::frontend::lowerer::{Lowerer, Mode};
use crate::frontend::namespace::Namespace;
use crate::frontend::value::{Eval, Value};
use crate::ir::Why;
use crate::ops;

/// The device constructors, with the codes that DLPack gives them.
const DEVICES: [(&str, i64); 10] = [
    ("cpu", 1),
    ("cuda", 2),
    ("opencl", 4),
    ("vulkan", 7),
    ("metal", 8),
    ("vpi", 9),
    ("rocm", 10),
    ("ext_dev", 12),
    ("webgpu", 15),
    ("hexagon", 16),
];

/// The member of `R` that does what a class or function of `tvm.relax` does.
fn counterpart(name: &str) -> Option<&str> {
    match name {
        "Tuple" => Some("tuple"),
        "PrimValue" => Some("prim_value"),
        "StringImm" => Some("str"),
        "DataTypeImm" => Some("dtype"),
        "AnyType" | "ObjectStructInfo" => Some("Object"),
        "TupleType" | "TupleStructInfo" => Some("Tuple"),
        "ShapeType" | "ShapeStructInfo" => Some("Shape"),
        "TensorType" | "TensorStructInfo" => Some("Tensor"),
        "ShapeExpr" | "TupleGetItem" | "ExternFunc" | "prim_value" => Some(name),
        _ => None,
    }
}

impl Lowerer<'_> {
    /// A call to an imported function that makes a Relax value.
    pub fn relax_library_call(&mut self, path: &str, args: &Args) -> Eval<Value> {
        let first = args.positional().first().map(|arg| &arg.value);
        match (path, first) {
            ("tvm.relax.const" | "tvm.relax.expr.const", _) => super::constant::call(self, args),
            ("tvm.ir.load_json", Some(Value::Str(text))) => super::table::load(text).ok_or(Why::Host),
            ("tvm.runtime.tensor" | "tvm.nd.array", Some(array @ Value::Path(_))) => Ok(array.clone()),
            _ if path.starts_with("numpy.") => self.numpy_call(path, args),
            // Elsewhere these build IR by hand, with variables that are not followed.
            _ if self.mode != Mode::Relax => Err(Why::Host),
            _ => match path.strip_prefix("tvm.relax.") {
                Some(name) => self.counterpart_call(name, args),
                None => self.relax_member_call(path.strip_prefix("tvm.").ok_or(Why::Host)?, args),
            },
        }
    }

    fn counterpart_call(&mut self, name: &str, args: &Args) -> Eval<Value> {
        if let Some(op) = ops::lookup(name.strip_prefix("op.").unwrap_or(name)) {
            // The library's signatures differ from those of `R` in details, so a mismatch proves nothing.
            return self.maybe(op.name.starts_with("call_"), |lowerer| lowerer.op_call(op, args));
        }
        let member = counterpart(name).and_then(|name| Namespace::RELAX.member(name)).ok_or(Why::Host)?;
        let list = match (name, args.positional()) {
            ("Tuple", [fields]) if fields.value.as_items().is_some() => fields.spread(),
            ("Tuple", _) => return Err(Why::Host),
            _ => args.list.clone(),
        };
        self.maybe(true, |lowerer| lowerer.call(&member, &Args { list, ..*args }))
    }

    /// A call to a member of `R` that is not an operator. Of these, devices are understood.
    pub fn relax_member_call(&mut self, name: &str, args: &Args) -> Eval<Value> {
        let code =
            |name: &str| DEVICES.iter().find(|(known, _)| *known == name).map(|(_, code)| *code).ok_or(Why::Unmodelled);
        let (kind, index) = self.maybe(true, |lowerer| match name {
            "device" => match lowerer.bind_args(args, ["device_type"], ["index"])? {
                ([kind], [index]) if let Value::Str(kind) = &kind.value => Ok((code(kind)?, index)),
                ([kind], [index]) => Ok((lowerer.int(kind)?, index)),
            },
            _ => Ok::<_, Why>((code(name)?, lowerer.bind_args(args, [], ["dev_id"])?.1[0])),
        })?;
        let index = given(index).map_or(Some(0), |index| index.value.as_int()).ok_or(Why::Host)?;
        let fields = [("device_type", kind), ("index", index)];
        Ok(Value::Dict(fields.map(|(key, value)| (Value::Str(key.into()), Value::Int(value))).into()))
    }
}
