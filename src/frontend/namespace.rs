//! `T`, `R`, `I` and the import paths that lead to them.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::args::{Args, Place, given};
use super::lowerer::Lowerer;
use super::value::{Builtin, Decorator, DefinitionKind, Eval, Value};
use super::{relax, tir};
use crate::diagnostic::Rule;
use crate::dialect::Evidence;
use crate::ir::{DType, PrimKind, Why};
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
        _ => {
            return (
                super::library::math_constant(path).unwrap_or_else(|| Value::Path(path.into())),
                Evidence::empty(),
            );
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
    pub fn attribute(&mut self, base: &Value, name: Place) -> Eval<Value> {
        self.trace_attribute(base, name);
        match base {
            Value::Namespace(namespace) => self.member(*namespace, name),
            Value::Module => self.read_global(name),
            Value::Path(path) => {
                let (value, evidence) = resolve_path(&format!("{path}.{}", name.text()));
                self.evidence |= evidence;
                Ok(value)
            }
            Value::Buffer(buffer) => tir::buffer_attribute(buffer, name.text()),
            Value::Relax(value) => self.relax_attribute(value, name),
            Value::Member(Namespace::TIR, group) => {
                Ok(Value::Member(Namespace::TIR, tir::group_member(group, name.text()).ok_or(Why::Host)?))
            }
            Value::Prim(value) if name.text() == "ty" && value.dtype() == DType::HANDLE => Ok(Value::Type(value.ty())),
            // The buffer behind a mutable scalar.
            Value::Prim(value)
                if let ("source" | "buffer", Some(PrimKind::Load(buffer, _))) = (name.text(), value.kind()) =>
            {
                Ok(Value::Buffer(buffer.clone()))
            }
            Value::Prim(_) | Value::Str(_) | Value::Dict(_) => {
                Ok(Value::Bound((base.clone(), name.text().into()).into()))
            }
            Value::Object(object) => Ok(self.test.as_mut().ok_or(Why::Host)?.attribute(*object, name.text())),
            Value::Handle(_) => Ok(Value::Method(name.text().into())),
            other => Err(other.unknown().unwrap_or(Why::Unmodelled)),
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

    /// Reads the options of `@T.prim_func(...)`, `@R.function(...)` or `@I.ir_module(...)`.
    pub fn decorator(&mut self, kind: DefinitionKind, args: &Args) -> Eval<Value> {
        let (function, private, pure, s_tir, check, persistent) = match kind {
            DefinitionKind::Module => {
                let (_, [function, check, s_tir]) = self.bind_args(args, [], ["mod", "check_well_formed", "s_tir"])?;
                (function, None, None, s_tir, check, None)
            }
            DefinitionKind::Prim => {
                let flag = if args.callee.text().ends_with("jit") { "is_stir" } else { "s_tir" };
                let (_, [function, private, check, s_tir, persistent]) =
                    self.bind_args(args, [], ["func", "private", "check_well_formed", flag, "persistent"])?;
                (function, private, None, s_tir, check, persistent)
            }
            DefinitionKind::Relax => {
                let (_, [function, pure, private, check]) =
                    self.bind_args(args, [], ["f", "pure", "private", "check_well_formed"])?;
                (function, private, pure, None, check, None)
            }
        };
        if given(function).is_some() {
            return Err(Why::Unmodelled);
        }
        if s_tir.is_some() {
            self.evidence |= Evidence::FLAG;
        }
        if private.is_some() {
            self.evidence |= Evidence::PRIVATE;
        }
        let flag = |arg: Option<&super::args::Arg>, unset| arg.map_or(unset, |arg| arg.value.truth().unwrap_or(false));
        Ok(Value::Decorator(Decorator {
            kind,
            private: flag(private, false),
            pure: flag(pure, true),
            s_tir: flag(s_tir, false),
            check_well_formed: flag(check, true),
            persistent: flag(persistent, false),
            is_template: false,
        }))
    }

    /// The TVMScript decorator that a decorator line applies, if it is one.
    pub fn read_decorator(&mut self, placed: crate::syntax::Placed) -> Option<Decorator> {
        use crate::syntax::ast::{ExprKind, Header};
        let Some(Header::Decorator(expr)) = &placed.line().syntax().ok()?.header else { return None };
        let source = placed.source();
        let callee = if let ExprKind::Call(callee, _) = &expr.kind { callee } else { expr };
        let Value::Builtin(builtin) = self.eval(&source, callee).value else { return None };
        let kind = match builtin.name {
            "ir_module" => DefinitionKind::Module,
            // `tirx=True` marks a pre-release form that no TVM accepts.
            "prim_func" | "jit" if !source.words().zip(source.words().skip(1)).any(|pair| pair == ("tirx", "=")) => {
                DefinitionKind::Prim
            }
            "function" => DefinitionKind::Relax,
            _ => return None,
        };
        let is_template = builtin.name == "jit";
        let plain = Decorator {
            kind,
            private: false,
            pure: true,
            s_tir: false,
            check_well_formed: true,
            persistent: false,
            is_template,
        };
        Some(match matches!(expr.kind, ExprKind::Call(..)).then(|| self.eval(&source, expr).value) {
            None => plain,
            Some(Value::Decorator(decorator)) => Decorator { is_template, ..decorator },
            Some(_) => Decorator { s_tir: true, check_well_formed: false, ..plain },
        })
    }
}
