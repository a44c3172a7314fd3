//! Calls to the instructions under `T.ptx`.
//!
//! Modifiers are written as attributes, as in `T.ptx.ld.global_.b32(d, p)`, or in a string, as in
//! `T.ptx["ld.global.b32"](d, p)`. TVM prints them after the operands, with a last string of flags:
//! `T.ptx.ld(d, p, "", "global", "b32", "")`.

use smol_str::SmolStr;

use crate::diagnostic::Rule;
use crate::frontend::args::{Arg, Args, Place, given};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::namespace::Namespace;
use crate::frontend::value::{Eval, Value};
use crate::ir::walk::any_prim;
use crate::ir::{Attr, Class, DType, PrimExpr, PrimKind, Why};
use crate::ops::ptx::{self, Given, Misfit};
use crate::text::counted;

const UINT32: DType = DType::new(Class::UInt, 32);

/// A call, whichever way it is spelt.
struct Call<'s> {
    /// The family and the modifiers.
    name: SmolStr,
    operands: Vec<Arg<'s>>,
    predicate: Option<Arg<'s>>,
    preserves_destination: bool,
}

impl Lowerer<'_> {
    /// `T.ptx["..."]`
    pub fn ptx_by_text(&mut self, text: &Arg) -> Eval<Value> {
        let mut name = SmolStr::from("ptx");
        for word in text.value.as_str().ok_or(Why::Host)?.split('.') {
            name = self.backend_member(&name, word, text.at)?;
        }
        Ok(Value::Member(Namespace::TIR, name))
    }

    pub(super) fn ptx_call(&mut self, name: &str, args: &Args) -> Eval<Value> {
        let call = self.checked_against_tables(|lowerer| match name {
            ptx::PREDICATE => {
                let value = lowerer.one(args, "value")?;
                lowerer.marked_predicate(value)
            }
            ptx::ADDRESS => lowerer.offset_address(args),
            _ => lowerer.instruction(name, args),
        });
        self.built_or_carried(call, name, args)
    }

    fn marked_predicate(&mut self, arg: &Arg) -> Eval<PrimExpr> {
        let Given { value, is_literal } = self.ptx_operand(arg)?;
        if value.dtype().is_unknown() {
            return Err(Why::Host);
        }
        let value = if is_literal { value.cast(UINT32) } else { value };
        Ok(PrimExpr::intrinsic(ptx::PREDICATE, [value], UINT32))
    }

    fn offset_address(&mut self, args: &Args) -> Eval<PrimExpr> {
        let ([base, offset], _) = self.bind_args(args, ["base", "byte_offset"], [])?;
        let base = self.operand(base)?;
        let offset = self.scalar(offset)?;
        let dtype = base.dtype();
        Ok(PrimExpr::intrinsic(ptx::ADDRESS, [base, offset.as_int().map_or(offset, PrimExpr::literal)], dtype))
    }

    fn ptx_operand(&mut self, arg: &Arg) -> Eval<Given> {
        let value = match &arg.value {
            Value::Member(_, name) if name == ptx::SINK => PrimExpr::intrinsic(ptx::SINK, [], DType::VOID),
            Value::Float(number) => PrimExpr::Float(*number, DType::FLOAT64),
            Value::Meta(inner) => return self.ptx_operand(&Arg::new((**inner).clone(), arg.at)),
            _ => self.operand(arg)?,
        };
        let is_number = matches!(arg.value, Value::Int(_) | Value::Float(_) | Value::Bool(_));
        Ok(Given { is_literal: is_number || value.dtype() == DType::HOST_INT, value })
    }

    fn instruction(&mut self, name: &str, args: &Args) -> Eval<PrimExpr> {
        let call = self.read_call(name, args)?;
        let given = call.operands.iter().map(|arg| self.ptx_operand(arg)).collect::<Eval<Vec<_>>>()?;
        // An unknown argument may be a string of modifiers, and may decide the form.
        if given.iter().any(|operand| any_prim(&operand.value, |part| part.dtype().is_unknown())) {
            return Err(Why::Host);
        }
        let path = call.name.strip_prefix("ptx.").ok_or(Why::Unmodelled)?;
        let (instruction, mut operands) = match ptx::resolve(path, &given).ok_or(Why::Unmodelled)? {
            Ok(resolved) => resolved,
            Err(misfit) => return Err(self.report_misfit(misfit, &call, args.call)),
        };
        if let Some(predicate) = &call.predicate {
            operands.push(PrimExpr::object("pred", Attr::Prim(self.guard(predicate)?)));
        }
        if call.preserves_destination {
            if call.predicate.is_none() {
                return Err(self.report(Rule::BadArguments, args.call, "`preserve_dst` needs a `pred`"));
            }
            operands.push(PrimExpr::object("preserve_dst", Attr::Bool(true)));
        }
        Ok(PrimExpr::intrinsic(&instruction.name(), operands, DType::VOID))
    }

    /// The condition under which an instruction runs.
    fn guard(&mut self, arg: &Arg) -> Eval<PrimExpr> {
        let value = self.scalar(arg)?;
        if value.has_unknown_part() || [DType::BOOL, UINT32, DType::INT32].contains(&value.dtype()) {
            return Ok(value);
        }
        let message = format!("`pred` needs bool, uint32 or int32, but this is {}", value.dtype());
        Err(self.report(Rule::DtypeMismatch, arg.at, message))
    }

    fn read_call<'s>(&mut self, name: &str, args: &Args<'s>) -> Eval<Call<'s>> {
        let keywords = Args { list: args.keywords().into(), ..*args };
        let (_, [predicate, preserves]) = self.bind_args(&keywords, [], ["pred", "preserve_dst"])?;
        let count = args.positional().iter().rposition(|arg| arg.value.as_str().is_none()).map_or(0, |last| last + 1);
        let (operands, strings) = args.positional().split_at(count);
        let mut call = Call {
            name: name.into(),
            operands: operands.to_vec(),
            predicate: given(predicate).cloned(),
            preserves_destination: preserves.map_or(Some(false), |arg| arg.value.truth()).ok_or(Why::Host)?,
        };
        // `None` may be meant, and then there is no guard.
        if call.predicate.as_ref().is_some_and(|predicate| predicate.value.unknown().is_some()) {
            return Err(Why::Host);
        }
        let Some((flags, modifiers)) = strings.split_last() else { return Ok(call) };
        for modifier in modifiers {
            match self.string(modifier)?.as_str() {
                "" => {}
                // A name in the IR cannot hold the few modifiers that have a dot in them.
                word if word.contains('.') => return Err(Why::Unmodelled),
                word => call.name = self.backend_member(&call.name, word, modifier.at)?,
            }
        }
        self.apply_flags(&mut call, flags)?;
        Ok(call)
    }

    /// Puts back what TVM's printout holds in its flags: `pred`, `keep`, and the positions of sinks and predicates.
    fn apply_flags(&mut self, call: &mut Call, flags: &Arg) -> Eval<()> {
        let text = self.string(flags)?;
        let has = |wanted| text.split(',').any(|flag| flag == wanted);
        let positions =
            |letter| text.split(',').filter_map(move |flag| flag.strip_prefix(letter)?.parse::<usize>().ok());
        if has("pred") && call.predicate.is_none() {
            call.predicate = call.operands.pop();
        }
        call.preserves_destination |= has("keep");
        for position in positions('s') {
            let at = call.operands.first().filter(|_| position <= call.operands.len()).ok_or(Why::Unmodelled)?.at;
            call.operands.insert(position, Arg::new(Value::Member(Namespace::TIR, ptx::SINK.into()), at));
        }
        for position in positions('p') {
            let operand = call.operands.get_mut(position).ok_or(Why::Unmodelled)?;
            operand.value = Value::Prim(self.marked_predicate(operand)?);
        }
        Ok(())
    }

    fn report_misfit(&mut self, misfit: Misfit, call: &Call, at: Place) -> Why {
        let name = &call.name;
        match misfit {
            Misfit::Modifiers(message) => self.report(Rule::InvalidArgument, at, format!("`{name}` {message}")),
            Misfit::Count(parameters) => {
                let wanted = counted(parameters.len(), "operand", "operands");
                let listed = parameters.join(", ");
                let message = format!("`{name}` takes {wanted} ({listed}), but is given {}", call.operands.len());
                self.report(Rule::BadArguments, at, message)
            }
            Misfit::Operand { index, message } => {
                let operand = &call.operands[index];
                let found = match &operand.value {
                    Value::Prim(value) if value.dtype() == DType::HANDLE => "a pointer".into(),
                    Value::Prim(value) if matches!(value.kind(), Some(PrimKind::Load(..))) => value.dtype().to_string(),
                    Value::Prim(value) => format!("a value of {}", value.dtype()),
                    Value::Member(..) => "a sink".into(),
                    other => other.noun().into(),
                };
                self.report(Rule::TypeMismatch, operand.at, format!("`{name}` {message}, but this is {found}"))
            }
        }
    }
}
