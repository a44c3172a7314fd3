//! Calls to operators and to functions.

use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::diagnostic::Rule;
use crate::dialect::{Dialect, Evidence};
use crate::frontend::args::{Arg, Args, Place};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Eval, Value};
use crate::ir::relax::{Call, Callee, Expr};
use crate::ir::{Attr, PrimExpr, Type, Why};
use crate::ops::{self, AttrKind, Op, Param, ParamKind, Site, TypeError, Typed, relation};
use crate::print;

/// A call being put together, with the text of each operand.
struct Draft<'s> {
    call: Call,
    places: SmallVec<[Place<'s>; 4]>,
}

impl Lowerer<'_> {
    pub fn op_call(&mut self, op: &'static Op, args: &Args) -> Eval<Value> {
        let (slots, rest, others) = self.match_params(op, args)?;
        let call = Call {
            callee: Callee::Op(SmolStr::new_static(op.name)),
            origin: self.origin(args.call),
            ..Call::op("", Vec::new(), Type::Any)
        };
        let mut draft = Draft { call, places: SmallVec::new() };
        let mut complete = Ok(());
        for (param, slot) in op.params.iter().zip(slots) {
            let added = match (param.kind, slot, param.default) {
                (ParamKind::Rest, ..) => rest.iter().try_for_each(|arg| self.add_argument(&mut draft, param, arg)),
                (ParamKind::OtherAttrs, ..) => {
                    others.iter().for_each(|arg| draft.call.attrs.set(arg.keyword().unwrap_or(""), self.attr(arg)));
                    Ok(())
                }
                (_, None | Some(Arg { value: Value::None, .. }), _) if param.is_retired => Ok(()),
                (_, Some(Arg { value: Value::None, .. }), Some(default)) if param.is_operand() => {
                    self.add_argument(&mut draft, param, &Arg::new(default_value(default), args.call))
                }
                (_, Some(arg), _) => self.add_argument(&mut draft, param, arg),
                (_, None, Some(default)) => {
                    self.add_argument(&mut draft, param, &Arg::new(default_value(default), args.call))
                }
                (_, None, None) => Err(self.missing(args, self.cx.dialect.relax_word(param.name))),
            };
            complete = complete.and(added);
        }
        complete?;
        // The result's type may mention a computed shape, by the variable that holds it.
        if draft.call.args.iter().any(|arg| !arg.is_leaf() && matches!(arg.ty(), Type::Shape(_))) {
            let origin = draft.call.origin;
            draft.call.args = draft.call.args.into_iter().map(|arg| self.leaf(arg, origin)).collect();
        }
        let prepared = op.prepare.map_or(Ok(()), |prepare| prepare(&mut draft.call));
        let ty = prepared.and_then(|()| self.infer(op, &draft.call));
        Ok(self.finish_call(draft, ty, args))
    }

    fn infer(&mut self, op: &Op, call: &Call) -> Typed<Type> {
        // A dtype operand counts by its value, even if it has been given a name.
        let dtype = op.params.iter().position(|param| param.kind == ParamKind::DType);
        if let Some((index, var)) = dtype.and_then(|index| Some((index, call.args.get(index)?.as_var()?))) {
            self.relax.reuse.forbid();
            if let Some(value) = self.relax.bound_value(var) {
                let mut call = call.clone();
                call.args[index] = value.clone();
                return (op.infer)(Site(&call));
            }
        }
        let ty = (op.infer)(Site(call))?;
        match op.validate.filter(|_| self.cx.check_well_formed).map(|validate| validate(Site(call))) {
            Some(Err(invalid @ TypeError::Invalid { .. })) => Err(invalid),
            _ => Ok(ty),
        }
    }

    /// The argument for each parameter, those for `*rest`, and those for `**others`.
    #[allow(clippy::type_complexity)]
    fn match_params<'a, 's>(
        &mut self,
        op: &Op,
        args: &'a Args<'s>,
    ) -> Eval<(SmallVec<[Option<&'a Arg<'s>>; 8]>, &'a [Arg<'s>], Vec<&'a Arg<'s>>)> {
        let rest_at = op.params.iter().position(|param| param.kind == ParamKind::Rest);
        let (named, rest) = args.positional().split_at(args.positional().len().min(rest_at.unwrap_or(op.params.len())));
        if let (None, Some(extra)) = (rest_at, rest.first()) {
            return Err(self.too_many(args, extra, op.params.len()));
        }
        let mut slots: SmallVec<[Option<&Arg>; 8]> = (0..op.params.len()).map(|index| named.get(index)).collect();
        let mut others = Vec::new();
        for arg in args.keywords() {
            let written = arg.keyword().unwrap_or("");
            self.evidence |= Evidence::of_relax_keyword(written);
            let keyword = Dialect::current_keyword(written);
            let spelt = self.cx.dialect.relax_word(keyword);
            let takes_others = op.params.iter().any(|param| param.kind == ParamKind::OtherAttrs);
            match op.params.iter().position(|param| param.name == keyword && param.kind != ParamKind::Rest) {
                Some(index) if spelt == written || !takes_others => {
                    let at = arg.keyword_place();
                    if spelt != written {
                        let message = format!("`{written}` is spelt `{spelt}` in the TVM version of this file");
                        self.report(Rule::OutdatedSpelling, at, message);
                    } else if op.params[index].is_retired {
                        self.evidence |= Evidence::SINFO;
                        if self.cx.dialect.ty {
                            self.report(Rule::OutdatedSpelling, at, format!("TVM 0.26 removed `{written}`"));
                        }
                    }
                    if slots[index].replace(arg).is_some() {
                        return Err(self.repeated(args, arg));
                    }
                }
                // TVM prints the result's type here, which the operands give too.
                None if keyword == "ty_args" && op.name == "builtin.alloc_tensor" => {
                    let message = format!("TVM prints `{written}` here, but its own parser rejects it");
                    self.report(Rule::OnlyPrinted, arg.at, message);
                }
                _ if takes_others => others.push(arg),
                _ => return Err(self.unknown_keyword(args, arg, op.params.iter().map(|param| param.name))),
            }
        }
        Ok((slots, rest, others))
    }

    fn add_argument<'s>(&mut self, draft: &mut Draft<'s>, param: &Param, arg: &Arg<'s>) -> Eval<()> {
        let operand = match (param.kind, &arg.value) {
            (ParamKind::Attr(kind), _) => {
                return self
                    .op_attr(kind, arg)
                    .map(|value| draft.call.attrs.0.push((SmolStr::new_static(param.name), value)));
            }
            (_, Value::None) if let Some(filler) = param.filler => filler(),
            (_, Value::None) if param.default.is_some() => return Ok(()),
            (ParamKind::OutType | ParamKind::Types, _) => {
                let mut types: Vec<Type> = arg.spread().iter().map(|ty| self.annotation(ty)).collect();
                if param.kind == ParamKind::OutType && types.len() != 1 {
                    types = vec![Type::Tuple(types.into())];
                }
                draft.call.ty_args = types;
                return Ok(());
            }
            (ParamKind::Callee, Value::Str(name)) => Expr::Extern(name.clone()),
            (ParamKind::Callee, Value::Relax(Expr::Str(name))) => Expr::Extern(name.clone()),
            (ParamKind::DType, Value::Str(_) | Value::DType(_)) => Expr::DType(self.dtype(arg)?),
            (
                ParamKind::Shape | ParamKind::Sizes(_),
                Value::Tuple(_) | Value::List(_) | Value::Int(_) | Value::Prim(_),
            ) if arg.value.unknown().is_none() => {
                let dims = if arg.value.as_items().is_some() { self.dims(arg)? } else { [self.dim(arg)?].into() };
                Expr::Shape(match (param.kind, &dims[..]) {
                    (ParamKind::Sizes(count), [only]) => vec![only.clone(); count].into(),
                    _ => dims,
                })
            }
            (ParamKind::Operand, Value::Int(_) | Value::Float(_) | Value::Bool(_)) if self.cx.dialect.ty => {
                Expr::Prim(self.scalar(arg)?)
            }
            // What a bare Python number became here differed among earlier versions.
            (ParamKind::Operand, Value::Int(_) | Value::Float(_) | Value::Bool(_)) => {
                Expr::Opaque(self.opaque(arg.at), Why::Unmodelled)
            }
            (ParamKind::Tuple, _) => match self.relax_value(arg)? {
                single if !matches!(single.ty(), Type::Tuple(_)) && single.ty().unknown().is_none() => {
                    Expr::tuple([single])
                }
                tuple => tuple,
            },
            (ParamKind::Rest, _) => self.relax_item(arg)?,
            _ => self.relax_value(arg)?,
        };
        draft.call.args.push(operand);
        draft.places.push(arg.at);
        Ok(())
    }

    fn op_attr(&mut self, kind: AttrKind, arg: &Arg) -> Eval<Attr> {
        let wanted = match (kind, &arg.value) {
            (_, Value::Unknown(Why::Reported)) => return Err(Why::Reported),
            (AttrKind::DType, Value::Str(_) | Value::DType(_)) => {
                return Ok(self.relax_dtype(arg)?.map_or(Attr::None, Attr::DType));
            }
            (AttrKind::Int, Value::Str(_) | Value::Float(_) | Value::Tuple(_) | Value::List(_)) => "an integer",
            (AttrKind::Ints(_), Value::Str(_) | Value::Float(_)) => "an integer or a list of them",
            (AttrKind::Float, Value::Str(_)) => "a number",
            (AttrKind::Str | AttrKind::DType, Value::Int(_) | Value::Float(_)) => "a string",
            _ => return Ok(plain(kind, self.attr(arg))),
        };
        // Earlier versions ordered some parameters differently.
        Err(self.maybe(!self.cx.dialect.ty, |lowerer| lowerer.expected(wanted, &arg.value, arg.at)))
    }

    fn finish_call(&mut self, mut draft: Draft, ty: Typed<Type>, args: &Args) -> Value {
        draft.call.ty = ty.unwrap_or_else(|error| match error {
            TypeError::Unknown(why) => Type::Unknown(why),
            TypeError::Invalid { .. } if self.relax.trusted == Some(args.call.range()) => {
                Type::Unknown(Why::Unmodelled)
            }
            TypeError::Invalid { rule, message, operand } => {
                let at = operand.and_then(|index| draft.places.get(index)).copied().unwrap_or(args.call);
                Type::Unknown(self.report(rule, at, print::message(&message, self.cx.dialect)))
            }
        });
        Value::Relax(draft.call.into())
    }

    pub fn function_call(&mut self, callee: &Expr, args: &Args) -> Eval<Value> {
        let method = match callee {
            Expr::Extern(_) => ops::lookup("call_packed").zip(Some(callee)),
            _ => super::expr::bound_method(callee),
        };
        if let Some((op, receiver)) = method {
            let receiver = Arg::new(Value::Relax(receiver.clone()), args.callee);
            let list = [receiver].into_iter().chain(args.list.iter().cloned()).collect();
            return self.op_call(op, &Args { list, ..*args });
        }
        if !args.keywords().is_empty() {
            return Err(Why::Unmodelled);
        }
        let operands: Vec<Eval<Expr>> = args.list.iter().map(|arg| self.relax_value(arg)).collect();
        let operands = operands.into_iter().collect::<Eval<Vec<_>>>()?;
        let ty = match callee.ty() {
            Type::Func(function) => relation::call_result(&function, &operands),
            other => Err(other.unknown().map_or_else(
                || {
                    TypeError::new(
                        Rule::TypeMismatch,
                        format!("only a function can be called, but this is {}", other.noun()),
                    )
                },
                TypeError::Unknown,
            )),
        };
        let call = Call {
            callee: Callee::Value(callee.clone()),
            origin: self.origin(args.call),
            ..Call::op("", operands, Type::Any)
        };
        Ok(self.finish_call(Draft { call, places: args.list.iter().map(|arg| arg.at).collect() }, ty, args))
    }
}

fn default_value(default: ops::Default) -> Value {
    match default {
        ops::Default::None => Value::None,
        ops::Default::Bool(value) => Value::Bool(value),
        ops::Default::Int(value) => Value::Int(value),
        ops::Default::Float(value) => Value::Float(value),
        ops::Default::Str(text) => Value::Str(SmolStr::new_static(text)),
    }
}

/// An attribute in the one form that its kind is kept in.
fn plain(kind: AttrKind, attr: Attr) -> Attr {
    let (item, count) = match kind {
        AttrKind::Ints(count) => (AttrKind::Int, Some(count)),
        AttrKind::Floats(count) => (AttrKind::Float, Some(count)),
        other => (other, None),
    };
    let single = match attr {
        Attr::List(items) => return Attr::List(items.iter().map(|entry| plain(item, entry.clone())).collect()),
        Attr::Prim(PrimExpr::Int(value, _)) | Attr::Int(value) => match item {
            AttrKind::Float => Attr::Float(value as f64),
            AttrKind::Bool => Attr::Bool(value != 0),
            _ => Attr::Int(value),
        },
        Attr::Prim(PrimExpr::Float(value, _)) | Attr::Float(value) => Attr::Float(value),
        Attr::None if item == AttrKind::Bool => Attr::Bool(false),
        Attr::Bool(value) if item == AttrKind::Int => Attr::Int(value.into()),
        other => return other,
    };
    match count {
        Some(count) => Attr::List(std::iter::repeat_n(single, count).collect()),
        None => single,
    }
}
