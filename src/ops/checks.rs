//! What type rules demand of their operands' dtypes, ranks, sizes and devices.

use std::fmt::Display;
use std::sync::Arc;

use smol_str::SmolStr;

use super::site::undecided;
use super::{MAX_RANK, Site, TypeError, Typed};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::walk::any_prim;
use crate::ir::{BinOp, Class, DType, Dims, PrimExpr, TensorType, Type, Why};

pub fn is_signed(dtype: DType) -> bool {
    dtype.class == Class::Int
}

/// The device of those tensors that have one, unless they differ.
pub fn shared_device<'t>(tensors: impl IntoIterator<Item = &'t Arc<TensorType>>) -> Option<SmolStr> {
    let mut devices = tensors.into_iter().filter_map(|tensor| tensor.vdevice.as_ref());
    let first = devices.next()?;
    devices.all(|other| other == first).then(|| first.clone())
}

/// Whether it is made of sums and products alone, where a failed proof of equality is a real difference.
fn is_polynomial(size: &PrimExpr) -> bool {
    !any_prim(size, |part| {
        part.kind().is_some() && !matches!(part.as_binary(), Some((BinOp::Add | BinOp::Sub | BinOp::Mul, ..)))
    })
}

impl Site<'_> {
    /// Passes a dynamic dtype. `wanted` is an adjective with its article.
    pub fn check_dtype(
        self,
        index: usize,
        dtype: Option<DType>,
        wanted: &str,
        test: impl Fn(DType) -> bool,
    ) -> Typed<()> {
        match dtype.filter(|dtype| !test(*dtype)) {
            Some(dtype) => Err(self
                .error(Rule::DtypeMismatch, format!("needs {wanted} tensor, but this one is {dtype}"))
                .at(index)),
            None => Ok(()),
        }
    }

    /// A tensor whose dtype passes the test, or is dynamic.
    pub fn tensor_of(self, index: usize, wanted: &str, test: impl Fn(DType) -> bool) -> Typed<Arc<TensorType>> {
        let tensor = self.tensor(index)?;
        self.check_dtype(index, tensor.dtype, wanted, test).map(|()| tensor)
    }

    pub fn float_tensor(self, index: usize) -> Typed<Arc<TensorType>> {
        self.tensor_of(index, "a floating-point", DType::is_float)
    }

    pub fn scalar_dtype(self, index: usize) -> Typed<DType> {
        match self.ty(index)? {
            Type::Prim(dtype) => Ok(dtype),
            other => Err(self.expected(index, "a scalar", &other)),
        }
    }

    fn with_rank(
        self,
        index: usize,
        wanted: impl Display,
        test: impl Fn(Option<usize>) -> bool,
    ) -> Typed<Arc<TensorType>> {
        let tensor = self.tensor(index)?;
        if test(tensor.rank()) {
            return Ok(tensor);
        }
        Err(self
            .error(Rule::ShapeMismatch, format!("needs a tensor of rank {wanted} here, but this is {{}}"))
            .ty(&tensor)
            .at(index))
    }

    /// A tensor of this rank, or of a dynamic one.
    pub fn ranked(self, index: usize, rank: usize) -> Typed<Arc<TensorType>> {
        self.with_rank(index, rank, |found| found.is_none_or(|found| found == rank))
    }

    /// A tensor of this rank, which its type must state.
    pub fn exactly_ranked(self, index: usize, rank: usize) -> Typed<Arc<TensorType>> {
        self.with_rank(index, rank, |found| found == Some(rank))
    }

    pub fn at_least_ranked(self, index: usize, rank: usize) -> Typed<Arc<TensorType>> {
        self.with_rank(index, format_args!("{rank} or more"), |found| found.is_none_or(|found| found >= rank))
    }

    /// The sizes of a tensor of this or a dynamic rank, if they are spelt out.
    pub fn sizes<const RANK: usize>(self, index: usize) -> Typed<Option<[PrimExpr; RANK]>> {
        Ok(self.ranked(index, RANK)?.dims().and_then(|dims| dims.first_chunk().cloned()))
    }

    /// The sizes of a tensor whose type must state them.
    pub fn known_dims(self, index: usize) -> Typed<Dims> {
        let tensor = self.tensor(index)?;
        let missing = || {
            self.error(Rule::ShapeMismatch, "needs a tensor with a shape here, but this is {}").ty(&tensor).at(index)
        };
        tensor.shape.known_dims().cloned().ok_or_else(missing)
    }

    /// Like [`known_dims`](Self::known_dims), for one rank.
    pub fn known_sizes<const RANK: usize>(self, index: usize) -> Typed<[PrimExpr; RANK]> {
        self.exactly_ranked(index, RANK)?;
        self.known_dims(index)?.first_chunk().cloned().ok_or(TypeError::Unknown(Why::Unmodelled))
    }

    /// A size that counts axes, unless it is symbolic.
    pub fn count(self, size: &PrimExpr) -> Typed<Option<usize>> {
        undecided(&[size])?;
        let in_range = |count| usize::try_from(count).ok().filter(|count| *count <= MAX_RANK);
        size.as_int().map(|count| in_range(count).ok_or(TypeError::Unknown(Why::Budget))).transpose()
    }

    /// The axis that an attribute names, unless the rank is dynamic.
    pub fn axis_of(self, name: &str, tensor: &TensorType) -> Typed<Option<usize>> {
        tensor.rank().map(|rank| self.axis(self.int(name)?, rank)).transpose()
    }

    /// The rank of those tensors that have one.
    pub fn common_rank(self, tensors: &[Arc<TensorType>]) -> Typed<Option<usize>> {
        let mut ranks = tensors.iter().filter_map(|tensor| tensor.rank());
        let first = ranks.next();
        match first.zip(ranks.find(|other| Some(*other) != first)) {
            Some((one, other)) => {
                Err(self
                    .error(Rule::ShapeMismatch, format!("needs tensors of one rank, but they have {one} and {other}")))
            }
            None => Ok(first),
        }
    }

    /// The dtype that two operands must share; dynamic if either is.
    pub fn common_dtype(self, left: Option<DType>, right: Option<DType>) -> Typed<Option<DType>> {
        match (left, right) {
            (Some(left), Some(right)) if left != right => Err(self
                .error(Rule::DtypeMismatch, format!("needs operands of one dtype, but they are {left} and {right}"))),
            _ => Ok(right.and(left)),
        }
    }

    /// Like [`common_dtype`](Self::common_dtype), for any number of tensors.
    pub fn shared_dtype(self, tensors: &[Arc<TensorType>]) -> Typed<Option<DType>> {
        let first = tensors.iter().find_map(|tensor| tensor.dtype);
        tensors.iter().try_fold(first, |shared, tensor| Ok(self.common_dtype(first, tensor.dtype)?.and(shared)))
    }

    /// Like [`common_dtype`](Self::common_dtype), but being dynamic is itself a difference.
    pub fn identical_dtype(self, left: Option<DType>, right: Option<DType>) -> Typed<()> {
        if left.is_some() != right.is_some() {
            return Err(self.error(Rule::DtypeMismatch, "needs operands of one dtype, but only one of them states it"));
        }
        self.common_dtype(left, right).map(drop)
    }

    /// The dtype of arithmetic. TVM lets a boolean meet anything, and keeps the left dtype.
    pub fn operand_dtype(self, left: Option<DType>, right: Option<DType>) -> Typed<Option<DType>> {
        if left.into_iter().chain(right).any(DType::is_bool) {
            Ok(right.and(left))
        } else {
            self.common_dtype(left, right)
        }
    }

    /// The `out_dtype` attribute, or else the dtype of arithmetic on the operands.
    pub fn out_dtype(self, left: &TensorType, right: &TensorType) -> Typed<Option<DType>> {
        self.dtype("out_dtype")?.map_or_else(|| self.operand_dtype(left.dtype, right.dtype), |chosen| Ok(Some(chosen)))
    }

    /// The device that two operands must share.
    pub fn common_device(self, left: &TensorType, right: &TensorType) -> Typed<Option<SmolStr>> {
        // `vdevice:1` counts all declared devices, so it may be any of them.
        fn kind(device: &str) -> Option<&str> {
            device.split(':').next().filter(|kind| *kind != "vdevice")
        }
        match (&left.vdevice, &right.vdevice) {
            (Some(left), Some(right)) if kind(left).zip(kind(right)).is_some_and(|(one, other)| one != other) => {
                Err(self.error(
                    Rule::DeviceMismatch,
                    format!("needs operands on one device, but they are on {left} and {right}"),
                ))
            }
            (left, right) => Ok(left.clone().or_else(|| right.clone())),
        }
    }

    fn differ(self, what: impl Display, one: &PrimExpr, other: &PrimExpr) -> TypeError {
        self.error(Rule::ShapeMismatch, format!("needs {what} to be equal, but they are {{}} and {{}}"))
            .size(one)
            .size(other)
    }

    /// Whether two sizes that must be equal provably are. Fails if they provably are not.
    pub fn agree(self, what: impl Display, one: &PrimExpr, other: &PrimExpr) -> Typed<bool> {
        match arith::equal(one, other) {
            Some(false) => Err(self.differ(what, one, other)),
            proved => Ok(proved.is_some()),
        }
    }

    /// [`agree`](Self::agree) for each pair.
    pub fn all_agree(self, what: &str, left: &[PrimExpr], right: &[PrimExpr]) -> Typed<()> {
        left.iter().zip(right).try_for_each(|(one, other)| self.agree(what, one, other).map(drop))
    }

    /// For rules that want a proof of equality, and so reject `n` against `m`.
    pub fn must_agree(self, what: &str, left: &[PrimExpr], right: &[PrimExpr]) -> Typed<()> {
        for (one, other) in left.iter().zip(right) {
            if !self.agree(what, one, other)? && is_polynomial(one) && is_polynomial(other) {
                return Err(self.differ(what, one, other));
            }
        }
        Ok(())
    }

    pub fn divisible(self, what: &str, size: &PrimExpr, divisor: &PrimExpr) -> Typed<()> {
        if !divisor.is_zero() && arith::equal(&size.clone().floor_mod(divisor), &PrimExpr::dim(0)) == Some(false) {
            let text = format!("needs {what} to be a multiple of {{}}, but there are {{}}");
            return Err(self.error(Rule::ShapeMismatch, text).size(divisor).size(size));
        }
        Ok(())
    }
}
