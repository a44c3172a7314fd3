//! Calls to the members of `T.cuda`.

use crate::frontend::args::{Arg, Args};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::{Class, DType, PrimExpr, Why};
use crate::ops::cuda::Member;
use crate::ops::intrinsics::{self, named_dtype};
use crate::ops::parameters::Parameter;

/// Clears the bit of a shared address that tells the two blocks of a pair apart.
const LEADER_MASK: i64 = 0xFEFF_FFFF;

/// The element types of PTX, at the positions by which TVM numbers them. One of them has no name.
const PTX_TYPES: &str = "int4 uint4 int8 uint8 int16 uint16 int32 uint32 int64 uint64 float4_e2m1fn float6_e2m3fn \
    float6_e3m2fn float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e8m0fnu float16 bfloat16 - float32 tf32 float64";

/// The one native function that TVM's Python needs to compute the descriptor of a matrix product.
pub static PTX_TYPE_NUMBER: Builtin = Builtin::new("tirx.intrinsics.cuda.PTXDTypeFromString", |_, args| {
    let name = args.get(0, "").and_then(Value::as_str).ok_or(Why::Host)?;
    PTX_TYPES.split(' ').position(|known| known == name).map(|number| Value::Int(number as i64)).ok_or(Why::Host)
});

impl Lowerer<'_> {
    pub(super) fn cuda_call(&mut self, member: &Member, args: &Args) -> Eval<Value> {
        let call = self.checked_against_tables(|lowerer| lowerer.cuda_intrinsic(member, args));
        self.built_or_carried(call, member.intrinsic.name, args)
    }

    fn cuda_intrinsic(&mut self, member: &Member, args: &Args) -> Eval<PrimExpr> {
        let name = member.intrinsic.name;
        let mut bound = self.bind_cuda_args(&member.parameters(), args)?;
        if let ("cuda.wait_until", [word, _, predicate, ..]) = (name, &mut bound[..])
            && matches!(predicate.value, Value::Closure(_))
        {
            let list = [Arg::new(Value::Prim(self.value_operand(word)?), word.at)].into_iter().collect();
            predicate.value = self.call(&predicate.value, &Args { list, ..*args })?;
        }
        let operand = |(index, arg)| match (name, index) {
            ("cuda.wait_until", 0) => self.value_operand(arg),
            (_, 1) if name.starts_with("cuda.__shfl") => self.value_operand(arg),
            _ => self.operand(arg),
        };
        let mut operands = bound.iter().enumerate().map(operand).collect::<Eval<Vec<_>>>()?;
        let call = match (name, &operands[..]) {
            ("cuda.func_call", _) => return self.cuda_function_call(args),
            ("cuda.ldg", [_, dtype]) => PrimExpr::intrinsic(name, &operands[..], named_dtype(Some(dtype))),
            ("cuda.mov_sreg", [PrimExpr::Int(bits @ (32 | 64), _), _]) => {
                PrimExpr::intrinsic(name, &operands[..], DType::new(Class::Int, *bits as u8))
            }
            ("cuda.sm100_2sm_leader_smem_addr", [pointer]) => leader_address(pointer).ok_or(Why::Unmodelled)?,
            _ if let Some((group @ ("cuda.warp" | "cuda.cta"), op @ ("sum" | "max" | "min"))) =
                name.rsplit_once('_') =>
            {
                operands.insert(1, super::intrinsic::text(op));
                intrinsics::lookup(&format!("{group}_reduce")).ok_or(Why::Unmodelled)?.call(operands)
            }
            _ => member.intrinsic.call(operands),
        };
        Some(call).filter(|call| !call.dtype().is_unknown()).ok_or(Why::Unmodelled)
    }

    /// An operand for which a buffer stands for its first element.
    fn value_operand(&mut self, arg: &Arg) -> Eval<PrimExpr> {
        match &arg.value {
            Value::Buffer(buffer) if buffer.dims().len() == 1 => Ok(PrimExpr::load(buffer, [0.into()])),
            _ => self.operand(arg),
        }
    }

    /// `T.cuda.func_call`, which TVM prints with its keywords.
    fn cuda_function_call(&mut self, args: &Args) -> Eval<PrimExpr> {
        let mut operands = args.positional().iter().map(|arg| self.operand(arg)).collect::<Eval<Vec<_>>>()?;
        let mut dtype = DType::VOID;
        for keyword in ["func_name", "source_code", "return_type", "lazy_args"] {
            let Some(arg) = args.keywords().iter().find(|arg| arg.keyword() == Some(keyword)) else { continue };
            if keyword == "return_type" {
                dtype = self.maybe(true, |lowerer| lowerer.dtype(arg)).unwrap_or(DType::UNKNOWN);
            }
            if keyword != "return_type" || dtype != DType::VOID {
                operands.push(PrimExpr::object(keyword, self.attr(arg)));
            }
        }
        Ok(PrimExpr::intrinsic("cuda.func_call", operands, dtype))
    }

    /// The arguments in the order of the parameters, without the last ones if they are `None`.
    fn bind_cuda_args<'s>(&mut self, parameters: &[Parameter], args: &Args<'s>) -> Eval<Vec<Arg<'s>>> {
        let names = || parameters.iter().map(|parameter| parameter.name);
        // Every member takes a `dtype`, and most ignore it.
        let is_stray = |arg: &&Arg| names().chain(["dtype"]).all(|name| arg.keyword() != Some(name));
        if let Some(stray) = args.keywords().iter().find(is_stray) {
            return Err(self.unknown_keyword(args, stray, names()));
        }
        let mut bound = self.bind_listed(parameters, args)?;
        while bound.pop_if(|last| matches!(last.value, Value::None)).is_some() {}
        Ok(bound)
    }
}

fn leader_address(pointer: &PrimExpr) -> Option<PrimExpr> {
    let address = intrinsics::lookup("cuda.cvta_generic_to_shared")?.call(vec![pointer.clone()]);
    let mask = PrimExpr::Int(LEADER_MASK, address.dtype());
    intrinsics::call("bitwise_and", [address, mask])
}
