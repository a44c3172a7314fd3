//! Prints calls to the members of `T.ptx` and `T.cuda`.

use super::{Doc, Printer};
use crate::ir::{Attr, DType, PrimExpr, PrimKind};
use crate::ops::cuda;
use crate::ops::parameters::ParameterKind;
use crate::ops::ptx::{self, Instruction, Role, arguments_of};

impl Printer<'_> {
    /// An instruction, if its operands fit one of its forms.
    pub(super) fn ptx(&mut self, path: &str, args: &[PrimExpr]) -> Option<Doc> {
        let (instruction, operands) = ptx::of_call(path, args)?;
        let keywords = &args[operands.len()..];
        if self.style.faithful {
            let mut docs: Vec<Doc> = operands.iter().map(|(value, role)| self.written_operand(value, role)).collect();
            docs.extend(self.prims(keywords));
            return Some(self.ptx_callee(path).call(docs));
        }
        self.printed_instruction(&instruction, &operands, keywords)
    }

    /// `T.ptx.ld.global_.b32`, or `T.ptx["..."]` if Python cannot spell a modifier.
    pub(super) fn ptx_callee(&self, path: &str) -> Doc {
        let words: Vec<String> = path.split('.').map(ptx::unescaped).collect();
        match words.iter().map(|word| ptx::escaped(word)).collect::<Option<Vec<_>>>() {
            Some(attributes) => self.t(&format!("ptx.{}", attributes.join("."))),
            None => self.t("ptx").index([Doc::string(&words.join("."))]),
        }
    }

    fn written_operand(&mut self, value: &PrimExpr, role: &Role) -> Doc {
        match (value, role) {
            _ if arguments_of(value, ptx::SINK).is_some() => self.t(ptx::SINK),
            // The instruction converts a pointer by itself.
            (_, Role::SharedAddress)
                if let Some([pointer]) = arguments_of(value, "cuda.cvta_generic_to_shared")
                    && pointer.dtype() == DType::HANDLE =>
            {
                self.prim(pointer)
            }
            // A bare number would be read back as the operand's first dtype.
            (PrimExpr::Int(number, DType::INT32), Role::Input(dtypes)) if dtypes.first() != Some(&DType::INT32) => {
                self.t("int32").call([Doc::int(*number)])
            }
            _ => self.prim(value),
        }
    }

    /// `T.cuda.warp_sum(x)` and its like, which is how authors write a reduction.
    pub(super) fn short_reduction(&mut self, name: &str, args: &[PrimExpr]) -> Option<Doc> {
        let group = name.strip_suffix("_reduce").filter(|group| matches!(*group, "cuda.warp" | "cuda.cta"))?;
        let [value, op, rest @ ..] = args else { return None };
        let PrimKind::Str(op) = op.kind()? else { return None };
        let short = cuda::lookup(&format!("{group}_{op}"))?;
        let is_whole_warp = matches!(rest, [PrimExpr::Int(32, DType::INT32)]);
        let mut docs = vec![self.prim(value)];
        if !is_whole_warp {
            docs.extend(self.prims(rest));
        }
        Some(self.t(short.intrinsic.name).call(docs))
    }

    /// TVM's form: the operands, the guard, a string for each slot, and a string of flags.
    fn printed_instruction(
        &mut self,
        instruction: &Instruction,
        operands: &[(&PrimExpr, &Role)],
        keywords: &[PrimExpr],
    ) -> Option<Doc> {
        let mut docs = Vec::new();
        let mut predicates = Vec::new();
        let mut sinks = Vec::new();
        for (position, (value, role)) in operands.iter().enumerate() {
            if matches!(role, Role::Predicate) {
                predicates.push(format!("p{position}"));
            }
            match arguments_of(value, ptx::PREDICATE) {
                _ if arguments_of(value, ptx::SINK).is_some() => sinks.push(format!("s{position}")),
                Some([inner]) => docs.push(self.prim(inner)),
                _ => docs.push(self.prim(value)),
            }
        }
        let mut flags = Vec::new();
        for keyword in keywords {
            if let Some(Attr::Prim(guard)) = keyword.as_object() {
                docs.push(self.prim(guard));
                flags.push("pred".into());
            } else {
                flags.push("keep".into());
            }
        }
        docs.extend(instruction.slot_texts().map(Doc::string));
        docs.push(Doc::string(&[flags, predicates, sinks].concat().join(",")));
        Some(self.t(&format!("ptx.{}", ptx::escaped(instruction.family())?)).call(docs))
    }
}

/// Names the arguments that TVM prints by position, but reads only by keyword.
pub fn name_keywords(callee: &str, args: &[PrimExpr], docs: &mut [Doc]) {
    let is_named = |arg: &PrimExpr| matches!(arg.kind(), Some(PrimKind::Object(object)) if !object.0.is_empty());
    let by_position = args.iter().take_while(|arg| !is_named(arg)).count();
    let mut keywords = Vec::new();
    if let Some(parameters) = cuda::lookup(callee).map(cuda::Member::parameters).filter(|all| all.len() == by_position)
    {
        let keyword_only = parameters.iter().filter(|parameter| parameter.kind == ParameterKind::KeywordOnly);
        keywords.extend(keyword_only.map(|parameter| parameter.name));
    } else if callee.ends_with(".gemm_async") && by_position == 6 {
        keywords.extend(["transA", "transB", "accum"]);
    }
    for (doc, keyword) in docs[by_position - keywords.len()..].iter_mut().zip(keywords) {
        *doc = doc.clone().named(keyword);
    }
}
