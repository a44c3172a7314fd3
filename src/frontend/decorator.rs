//! What a decorator makes of the function or class under it.

use super::args::{Arg, Args, given};
use super::closure::Callable;
use super::lowerer::{Lowerer, Mode};
use super::namespace::Root;
use super::python::UNKNOWN;
use super::value::{Decorator, DefinitionKind, Eval, Value};
use crate::dialect::Evidence;
use crate::ir::Why;
use crate::syntax::ast::{Expr, ExprKind, Header};
use crate::syntax::{Placed, Source};

pub enum Decoration {
    Script(Decorator),
    Macro(Callable),
    /// One of pytest's or TVM's marks on a test, which leaves the function as it is.
    Mark,
    Other(Value),
}

fn is_mark(path: &str) -> bool {
    path.starts_with("pytest.mark.") || path.strip_prefix("tvm.testing.").is_some_and(|name| !name.contains("fixture"))
}

impl Decorator {
    fn plain(kind: DefinitionKind, is_template: bool) -> Decorator {
        Decorator {
            kind,
            private: false,
            pure: true,
            s_tir: false,
            check_well_formed: true,
            persistent: false,
            is_template,
        }
    }
}

impl Lowerer<'_> {
    pub fn decoration(&mut self, line: Placed) -> Decoration {
        let Ok(Some(Header::Decorator(expr))) = line.line().syntax().map(|syntax| &syntax.header) else {
            return Decoration::Other(UNKNOWN);
        };
        let source = line.source();
        let call = Some(expr.bare()).filter(|expr| matches!(expr.kind, ExprKind::Call(..)));
        let callee = if let ExprKind::Call(callee, _) = &expr.bare().kind { callee } else { expr };
        let function = self.eval_live(&source, callee);
        let kind = match &function.value {
            Value::Path(path) if is_mark(path) => return Decoration::Mark,
            Value::Member(namespace, name) if matches!(name.as_str(), "macro" | "inline") => {
                let mode = if namespace.root() == Root::Relax { Mode::Relax } else { Mode::Tir };
                let hygienic = call.map_or(Some(true), |call| self.hygiene(&source, function.clone(), call));
                return hygienic.map_or(Decoration::Other(UNKNOWN), |hygienic| {
                    Decoration::Macro(Callable::Macro { mode, hygienic })
                });
            }
            // `tirx=True` marks a pre-release form that no TVM accepts.
            Value::Builtin(_) if source.words().zip(source.words().skip(1)).any(|pair| pair == ("tirx", "=")) => None,
            Value::Builtin(builtin) => match builtin.name {
                "ir_module" => Some(Decorator::plain(DefinitionKind::Module, false)),
                "prim_func" | "jit" => Some(Decorator::plain(DefinitionKind::Prim, builtin.name == "jit")),
                "function" => Some(Decorator::plain(DefinitionKind::Relax, false)),
                _ => None,
            },
            _ => None,
        };
        let value = match call {
            Some(call) => self.eval_call(&source, function, call).into(),
            None => function.value,
        };
        match (value, kind) {
            (Value::Decorator(options), _) => Decoration::Script(Decorator {
                is_template: kind.map_or(options.is_template, |kind| kind.is_template),
                ..options
            }),
            (_, Some(plain)) if call.is_none() => Decoration::Script(plain),
            (_, Some(plain)) => Decoration::Script(Decorator { s_tir: true, check_well_formed: false, ..plain }),
            (other, None) => Decoration::Other(other),
        }
    }

    fn hygiene<'s>(&mut self, source: &'s Source<'s>, function: Arg<'s>, call: &'s Expr) -> Option<bool> {
        let args = self.eval_live_arguments(source, function.at, call).ok()?;
        match &args.list[..] {
            [] => Some(true),
            [only] if only.keyword() == Some("hygienic") => only.value.truth(),
            _ => None,
        }
    }

    /// Reads the options of `@T.prim_func(...)`, `@R.function(...)` or `@I.ir_module(...)`.
    pub fn decorator(&mut self, kind: DefinitionKind, args: &Args) -> Eval<Value> {
        let is_template = args.callee.text().ends_with("jit");
        let (function, private, pure, s_tir, check, persistent) = match kind {
            DefinitionKind::Module => {
                let (_, [function, check, s_tir]) = self.bind_args(args, [], ["mod", "check_well_formed", "s_tir"])?;
                (function, None, None, s_tir, check, None)
            }
            DefinitionKind::Prim => {
                let flag = if is_template { "is_stir" } else { "s_tir" };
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
        let flag = |arg: Option<&Arg>, unset| arg.map_or(unset, |arg| arg.value.truth().unwrap_or(false));
        Ok(Value::Decorator(Decorator {
            kind,
            private: flag(private, false),
            pure: flag(pure, true),
            s_tir: flag(s_tir, false),
            check_well_formed: flag(check, true),
            persistent: flag(persistent, false),
            is_template,
        }))
    }
}
