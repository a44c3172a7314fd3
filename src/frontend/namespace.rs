//! `T`, `R`, `I` and the import paths that lead to them.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::args::{Args, Place};
use super::library::{dtype_attribute, type_code};
use super::lowerer::Lowerer;
use super::python::{is_followed, math_constant, math_members};
use super::value::{Builtin, DefinitionKind, Eval, Value};
use super::{relax, tir};
use crate::diagnostic::Rule;
use crate::dialect::Evidence;
use crate::ir::{DType, PrimExpr, PrimKind, Why};
use crate::ops;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    Tir,
    Relax,
    Ir,
}

/// `T`, `R` or `I`, or a group in one of them such as `R.nn`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Namespace(u8);

const NAMESPACES: [(Root, &str); 12] = [
    (Root::Tir, ""),
    (Root::Relax, ""),
    (Root::Ir, ""),
    (Root::Tir, "axis."),
    (Root::Relax, "builtin."),
    (Root::Relax, "ccl."),
    (Root::Relax, "grad."),
    (Root::Relax, "image."),
    (Root::Relax, "memory."),
    (Root::Relax, "nn."),
    (Root::Relax, "vision."),
    (Root::Relax, "vm."),
];

/// Members of `I` that are not modelled.
const IR_OTHERS: &str = "GenericConst IRModuleFrame Range StringImm StringType decl_function def_function \
    dummy_global_info entry frame ir lookup_name lookup_vdevice module_get_attr module_set_attr parser pyfunc vdevice";

static IR_BUILTINS: &[Builtin] = &[
    Builtin::new("ir_module", |lowerer, args| lowerer.decorator(DefinitionKind::Module, args)),
    META_VAR,
    Builtin::new("module_attrs", |lowerer, args| {
        Ok(lowerer.bind_args(args, ["attrs"], ["allow_overwrite"])?.0[0].value.clone())
    }),
    Builtin::new("module_global_infos", |lowerer, args| Ok(lowerer.one(args, "global_infos")?.value.clone())),
];

pub const META_VAR: Builtin = Builtin::new("meta_var", |lowerer, args| {
    let value = &lowerer.one(args, "value")?.value;
    lowerer.weigh(value)?;
    Ok(Value::Meta(value.clone().into()))
});

type Members = FxHashMap<&'static str, Value>;

fn members(index: usize) -> Members {
    let (root, prefix) = NAMESPACES[index];
    let namespace = Namespace(index as u8);
    let (others, builtins): (&[&str], &[&[Builtin]]) = match root {
        Root::Tir => (&[tir::OTHERS], tir::BUILTINS),
        Root::Relax => (relax::OTHERS, relax::BUILTINS),
        Root::Ir => (&[IR_OTHERS], std::slice::from_ref(&IR_BUILTINS)),
    };
    let intrinsics = ops::intrinsics::ALL.iter().filter(|_| root == Root::Tir).map(|known| known.name);
    let groups = NAMESPACES.iter().zip(0..).filter(|((other, group), _)| *other == root && !group.is_empty());
    let all = (others.iter().flat_map(|names| names.split(' ')).chain(intrinsics))
        .map(|name| (name, Value::Member(namespace, SmolStr::new_static(name))))
        .chain(builtins.iter().copied().flatten().map(|builtin| (builtin.name, Value::Builtin(builtin))))
        .chain(ops::all().filter(|_| root == Root::Relax).map(|op| (op.name, Value::Op(op))))
        .chain(groups.map(|((_, group), index)| (group.trim_end_matches('.'), Value::Namespace(Namespace(index)))));
    let mut members: Members = all
        .filter_map(|(name, value)| Some((name.strip_prefix(prefix).filter(|rest| !rest.contains('.'))?, value)))
        .collect();
    if namespace == Namespace::TIR {
        members
            .extend(tir::DTYPES.iter().filter_map(|(name, dtype)| Some((*name, Value::DType(DType::parse(dtype)?)))));
    }
    members
}

impl Namespace {
    pub const TIR: Namespace = Namespace(0);
    pub const RELAX: Namespace = Namespace(1);
    pub const IR: Namespace = Namespace(2);

    pub fn root(self) -> Root {
        NAMESPACES[usize::from(self.0)].0
    }

    fn members(self) -> &'static Members {
        static MEMBERS: LazyLock<[std::sync::OnceLock<Members>; NAMESPACES.len()]> = LazyLock::new(Default::default);
        MEMBERS[usize::from(self.0)].get_or_init(|| members(self.0.into()))
    }

    /// Its members' names, in no particular order.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.members().keys().copied()
    }

    pub fn member(self, name: &str) -> Option<Value> {
        let is_sized = || self == Namespace::TIR && name.ends_with(|last: char| last.is_ascii_digit());
        let dtype = || {
            DType::parse(name)
                .filter(|dtype| is_sized() && dtype.bits.is_power_of_two() && !dtype.is_scalar())
                .map(Value::DType)
        };
        self.members().get(name).cloned().or_else(dtype)
    }

    /// A member that may be in a group, such as `nn.relu`.
    pub fn member_at_path(self, path: &str) -> Option<Value> {
        let Some((group, name)) = path.split_once('.') else { return self.member(path) };
        let Value::Namespace(group) = self.member(group)? else { return None };
        group.member(name)
    }
}

/// What a dotted import path stands for, and what it shows of the dialect.
pub fn resolve_path(path: &str) -> (Value, Evidence) {
    let within = ["tvm.script.parser.", "tvm.script."].iter().find_map(|prefix| path.strip_prefix(prefix));
    let package = || {
        ["relax", "tirx"]
            .into_iter()
            .find(|name| [format!("tvm.{name}.script"), format!("tvm.{name}.script.parser")].contains(&path.into()))
    };
    let (head, rest) =
        within.or_else(package).map_or(("", ""), |within| within.split_once('.').unwrap_or((within, "")));
    let (namespace, evidence) = match head {
        "tir" => (Namespace::TIR, Evidence::TIR),
        "tirx" => (Namespace::TIR, Evidence::TIRX),
        "relax" => (Namespace::RELAX, Evidence::empty()),
        "ir" => (Namespace::IR, Evidence::empty()),
        "ir_module" => return (Value::Builtin(&IR_BUILTINS[0]), Evidence::empty()),
        // TVM prints this import from 0.25 on.
        _ if path == "tvm.tirx.layout.Axis" => return (Value::Path(path.into()), Evidence::FLAG),
        _ if path == "tvm.tirx.script.builder.ir" => return (Value::Namespace(Namespace::TIR), Evidence::TIRX),
        _ if let Some(found) = path.strip_prefix("tvm.tirx.layout.").and_then(tir::layout_member) => {
            return (found, Evidence::empty());
        }
        _ => {
            let constant = match path.rsplit_once('.') {
                Some(("typing", "TYPE_CHECKING")) => Some(Value::Bool(false)),
                Some(("tvm.DataTypeCode" | "tvm.runtime.DataTypeCode", name)) => type_code(name),
                _ => math_constant(path),
            };
            return (constant.unwrap_or_else(|| Value::Path(path.into())), Evidence::empty());
        }
    };
    let value =
        rest.split('.').filter(|name| !name.is_empty()).try_fold(
            Value::Namespace(namespace),
            |value, name| match value {
                Value::Namespace(namespace) => namespace.member(name),
                Value::Member(Namespace::TIR, group) => {
                    Some(Value::Member(Namespace::TIR, tir::group_member(&group, name)?))
                }
                _ => None,
            },
        );
    (value.unwrap_or(Value::Unknown(Why::Host)), evidence)
}

impl Lowerer<'_> {
    /// `base.name`
    pub fn attribute(&mut self, base: &Value, name: Place) -> Eval<Value> {
        self.trace_attribute(base, name);
        match base {
            Value::Namespace(namespace) => self.member(*namespace, name),
            Value::Module => self.read_global(name),
            Value::Relax(value) => self.relax_attribute(value, name),
            Value::Path(path)
                if path == "math"
                    && !name.text().starts_with('_')
                    && !math_members().any(|known| known == name.text()) =>
            {
                let message =
                    format!("`math` has no member `{}`{}", name.text(), self.suggest(name.text(), math_members()));
                Err(self.report(Rule::UnknownMember, name, message))
            }
            Value::Prim(value)
                if base.is_ir() && value.dtype() != DType::HANDLE && tir::BUFFER_METHODS.contains(&name.text()) =>
            {
                Err(self.expected("a buffer", base, name.token(name.span.first.saturating_sub(2))))
            }
            Value::Buffer(_) | Value::Prim(_) if base.is_ir() => {
                self.forbid_near_miss(name, tir::ATTRIBUTES)?;
                self.get_attribute(base, name.text(), name)
            }
            Value::Member(Namespace::TIR, group)
                if let Some((_, members)) = tir::SETTLED_GROUPS.iter().find(|(known, _)| known == group) =>
            {
                self.forbid_near_miss(name, members)?;
                self.get_attribute(base, name.text(), name)
            }
            Value::Member(Namespace::TIR, owner) if tir::has_table(owner) => {
                Ok(Value::Member(Namespace::TIR, self.backend_member(owner, name.text(), name)?))
            }
            _ => self.get_attribute(base, name.text(), name),
        }
    }

    /// Reports an attribute that is not among some, but is spelt nearly as one is.
    fn forbid_near_miss(&mut self, name: Place, known: &str) -> Eval<()> {
        if known.split(' ').any(|known| known == name.text()) {
            return Ok(());
        }
        match self.suggest(name.text(), known.split(' ').filter(|known| known.len() > 2)) {
            hint if hint.is_empty() => Ok(()),
            hint => {
                Err(self.report(Rule::UnknownMember, name, format!("this has no attribute `{}`{hint}", name.text())))
            }
        }
    }

    /// Python's `getattr`.
    pub fn get_attribute(&mut self, base: &Value, name: &str, at: Place) -> Eval<Value> {
        let method = || Ok(Value::Bound((base.clone(), name.into()).into()));
        match base {
            Value::Namespace(namespace) => namespace.member(name).ok_or(Why::Host),
            Value::Path(path) => {
                let path = format!("{path}.{name}");
                if path.starts_with("tvm.") && is_followed(&path) {
                    return Ok(self.follow_path(&path));
                }
                let (value, evidence) = resolve_path(&path);
                self.evidence |= evidence;
                Ok(value)
            }
            Value::Buffer(buffer) => tir::buffer_attribute(buffer, name),
            Value::Member(Namespace::TIR, group) => {
                Ok(Value::Member(Namespace::TIR, tir::group_member(group, name).ok_or(Why::Host)?))
            }
            Value::Prim(value) => match (name, value, value.kind()) {
                ("ty", ..) if value.dtype() == DType::HANDLE => Ok(Value::Type(value.ty())),
                // The buffer behind a mutable scalar.
                ("source" | "buffer", _, Some(PrimKind::Load(buffer, _))) => Ok(Value::Buffer(buffer.clone())),
                ("value", PrimExpr::Int(number, _), _) => Ok(Value::Int(*number)),
                ("value", PrimExpr::Float(number, _), _) => Ok(Value::Float(*number)),
                ("dtype", ..) if !value.has_unknown_part() => Ok(Value::Str(value.dtype().to_string().into())),
                _ => method(),
            },
            Value::Str(text) if let Some(found) = DType::parse(text).and_then(|dtype| dtype_attribute(dtype, name)) => {
                Ok(found)
            }
            Value::Attr(_) | Value::Bound(_) if let Some(found) = self.target_member(base, name) => Ok(found),
            Value::Attr(_) if tir::as_layout(base).is_some() => method(),
            Value::Builtin(class) if class.name == "TileLayout" => method(),
            Value::Definition(_) => method(),
            Value::Object(object) => Ok(self.test.as_mut().ok_or(Why::Host)?.attribute(*object, name)),
            Value::Handle(_) => Ok(Value::Method(name.into())),
            Value::Meta(inner) => self.get_attribute(inner, name, at),
            _ => self.python_attribute(base, name, at),
        }
    }

    fn member(&mut self, namespace: Namespace, at: Place) -> Eval<Value> {
        let name = at.text();
        let Some(found) = namespace.member(name) else {
            // Backends add members at run time, and old releases had hundreds of flat PTX names.
            if name.starts_with('_') || name.starts_with("ptx_") {
                return Err(Why::Unmodelled);
            }
            let owner = at.token(at.span.first.saturating_sub(2)).text();
            let message = format!("`{owner}` has no member `{name}`{}", self.suggest(name, namespace.names()));
            return Err(self.report(Rule::UnknownMember, at, message));
        };
        if namespace == Namespace::RELAX && name == "Any" {
            self.evidence |= Evidence::TY;
        }
        if namespace == Namespace::TIR && !matches!(found, Value::DType(_)) {
            self.evidence |= Evidence::of_tir_member(name);
            let spelt = self.cx.dialect.tir_member(name);
            if spelt != name {
                let message = format!("`{name}` is spelt `{spelt}` in the TVM version of this file");
                self.report(
                    if self.cx.dialect.sblock { Rule::OutdatedSpelling } else { Rule::UnknownMember },
                    at,
                    message,
                );
            } else if let Some(successor) = self.cx.dialect.successor(name) {
                let message = format!("the TVM version of this file no longer has `{name}`; use {successor}");
                return Err(self.report(Rule::OutdatedSpelling, at, message));
            }
        }
        Ok(found)
    }

    pub fn member_call(&mut self, namespace: Namespace, name: &SmolStr, args: &Args) -> Eval<Value> {
        match namespace.root() {
            Root::Tir => self.intrinsic_call(name, args),
            Root::Relax => self.relax_member_call(name, args),
            Root::Ir => Err(Why::Unmodelled),
        }
    }
}
