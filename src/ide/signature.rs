//! The parameters of the call that is being typed.

use super::cursor::{Call, Cursor};
use crate::dialect::Dialect;
use crate::frontend::trace::builtin_parameters;
use crate::frontend::{Context, Namespace, Value, has_table};
use crate::ir::relax::Expr;
use crate::ir::{Definition, Type};
use crate::ops::{self, Op, ParamKind};
use crate::print;
use crate::text::TextSize;
use crate::workspace::Analysis;

pub struct Signature {
    pub callee: String,
    pub parameters: Vec<Parameter>,
    pub doc: &'static str,
}

pub struct Parameter {
    /// Absent if it cannot be given by keyword.
    pub keyword: Option<String>,
    pub label: String,
}

impl Signature {
    pub(super) fn of_op(callee: &str, op: &Op, dialect: Dialect) -> Signature {
        let parameter = |param: &ops::Param| {
            let name = dialect.relax_word(param.name);
            let (label, is_named) = match (param.kind, param.default) {
                (ParamKind::Rest, _) => (format!("*{name}"), false),
                (ParamKind::OtherAttrs, _) => (format!("**{name}"), false),
                (_, None) => (name.into(), true),
                (_, Some(default)) => (format!("{name}={}", default_text(default)), true),
            };
            Parameter { keyword: is_named.then(|| name.into()), label }
        };
        let params = op.params.iter().filter(|param| !(param.is_retired && dialect.ty));
        Signature { callee: callee.into(), parameters: params.map(parameter).collect(), doc: op.doc }
    }

    pub(super) fn of_call(cursor: &Cursor, call: &Call) -> Option<Signature> {
        let dialect = cursor.analysis.dialect;
        let parameters = match &call.function {
            Value::Op(op) => return Some(Signature::of_op(call.callee, op, dialect)),
            Value::Relax(function) => {
                let Type::Func(ty) = function.ty() else { return None };
                let lowered = &cursor.analysis.definitions[cursor.site];
                let member =
                    if let Expr::Global(global) = function { lowered.member_named(&global.name) } else { None };
                let parameter = |(index, ty): (usize, &Type)| {
                    let name = match member.and_then(|member| member.unit.definition()) {
                        Some(Definition::Relax(function)) => {
                            function.params.get(index).map(|param| format!("{}: ", param.name))
                        }
                        _ => None,
                    };
                    Parameter { keyword: None, label: name.unwrap_or_default() + &print::ty(ty, dialect) }
                };
                ty.params.as_ref()?.iter().enumerate().map(parameter).collect()
            }
            Value::Member(Namespace::TIR, name) if has_table(name) => {
                return super::backends::signature(call.callee, name, dialect);
            }
            Value::Member(Namespace::TIR, name) => {
                let names = ["x", "y"].into_iter().take(ops::intrinsics::lookup(name)?.meaning.arity()?);
                names.map(|name| Parameter { keyword: None, label: name.into() }).collect()
            }
            other => {
                let names = builtin_parameters(other, cursor.mode, Context::new(cursor.env(), dialect))?;
                let parameter = |(name, is_required): (smol_str::SmolStr, bool)| Parameter {
                    label: format!("{name}{}", if is_required { "" } else { "=..." }),
                    keyword: Some(name.into()).filter(|name: &String| !name.starts_with('*')),
                };
                names.into_iter().filter(|(name, _)| dialect.flagged || name != "s_tir").map(parameter).collect()
            }
        };
        Some(Signature { callee: call.callee.into(), parameters, doc: "" })
    }

    pub fn label(&self) -> String {
        let labels: Vec<&str> = self.parameters.iter().map(|parameter| parameter.label.as_str()).collect();
        format!("{}({})", self.callee, labels.join(", "))
    }

    /// The index of the parameter that the cursor's argument goes to.
    pub(super) fn active(&self, call: &Call) -> Option<usize> {
        let mut parameters = self.parameters.iter();
        match call.keyword {
            Some(keyword) => parameters.position(|parameter| parameter.keyword.as_deref() == Some(keyword)),
            None if !call.earlier_keywords.is_empty() => None,
            None => parameters
                .zip(0..)
                .position(|(parameter, index)| index == call.position || parameter.label.starts_with('*')),
        }
    }
}

/// The signature of the call around an offset, with the index of the parameter that is being given.
pub fn signature_help(analysis: &Analysis, offset: TextSize) -> Option<(Signature, Option<usize>)> {
    let cursor = Cursor::at(analysis, offset)?;
    let call = cursor.call()?;
    let signature = Signature::of_call(&cursor, &call)?;
    let active = signature.active(&call);
    Some((signature, active))
}

fn default_text(default: ops::Default) -> String {
    match default {
        ops::Default::None => "None".into(),
        ops::Default::Bool(value) => if value { "True" } else { "False" }.into(),
        ops::Default::Int(value) => value.to_string(),
        ops::Default::Float(value) => format!("{value:?}"),
        ops::Default::Str(text) => format!("{text:?}"),
    }
}
