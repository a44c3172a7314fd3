//! Checks the arguments against the parameters, which gives the symbolic sizes their values.

use super::buffer::{StorageInfo, ViewInfo};
use super::expr::supported;
use super::index::Atom;
use super::{Compiled, Compiler};
use crate::interp::Fault;
use crate::interp::fault::shape_text;
use crate::interp::kernel::Given;
use crate::interp::kernel::code::{Backing, Declaration, Expr, Kind, POINTER_SPAN, Stmt};
use crate::ir::gpu::StorageScope;
use crate::ir::tir::Param;
use crate::ir::{Buffer, DType, PrimExpr, Var};
use crate::tensor::{Scalar, element_count};

impl Compiler<'_> {
    /// The statements that lay out the buffers. The storages are numbered as the arrays are.
    pub(super) fn parameters(&mut self, signature: &[Given]) -> Compiled<Vec<Stmt>> {
        let function = self.function;
        let name = &function.name;
        if signature.len() != function.params.len() {
            let wanted = function.params.len();
            let given = signature.len();
            return Err(Fault::mismatch(format!("`{name}` has {wanted} parameters, but is given {given}")));
        }
        let mut arrays = Vec::new();
        for (param, given) in function.params.iter().zip(signature) {
            match (param, given) {
                (Param::Scalar(var), _) => self.number(var, given)?,
                (Param::Buffer { buffer, .. }, Given::Array { dtype, shape, group }) => {
                    arrays.push((buffer, *dtype, &shape[..], *group));
                }
                (Param::Buffer { buffer, .. }, _) => {
                    let message = format!("`{}` of `{name}` is a buffer, but is given a number", buffer.name);
                    return Err(Fault::mismatch(message));
                }
            }
        }
        let layouts = arrays.iter().map(|&(buffer, dtype, shape, group)| self.array(buffer, dtype, shape, group));
        let layouts = layouts.collect::<Compiled<_>>()?;
        for (buffer, _, shape, _) in arrays {
            self.check_shape(buffer, shape)?;
        }
        Ok(layouts)
    }

    fn number(&mut self, var: &Var, given: &Given) -> Compiled<()> {
        if supported(var.dtype()).is_err() || !var.dtype().is_scalar() {
            let what = format!("with `{}`, a parameter that is neither a number nor a buffer", var.name);
            return Err(Fault::unsupported(what).at(self.function.origin));
        }
        let value = match given {
            Given::Int(value) => Scalar::Int(*value),
            Given::Float(bits) => Scalar::Float(f64::from_bits(*bits)),
            Given::Array { .. } => {
                let message = format!("`{}` of `{}` is a number, but is given a tensor", var.name, self.function.name);
                return Err(Fault::mismatch(message));
            }
        };
        self.define(var, Atom::Word(value.to(var.dtype()).to_word()));
        Ok(())
    }

    /// A buffer of vectors takes a tensor with one more dimension.
    fn array(&mut self, buffer: &Buffer, given: DType, shape: &[usize], group: usize) -> Compiled<Stmt> {
        let dtype = self.held_by(buffer).map_err(|fault| fault.at(self.function.origin))?;
        let subject = || format!("`{}` of `{}`", buffer.name, self.function.name);
        if given != dtype.element() {
            return Err(Fault::mismatch(format!("{} holds {}, but is given {given}", subject(), buffer.dtype)));
        }
        let rank = buffer.dims().len();
        let lanes = (!dtype.is_scalar()).then_some(dtype.lanes as usize);
        if shape.get(rank..) != Some(lanes.as_slice()) {
            let rank = rank + lanes.iter().len();
            let shape = shape_text(shape);
            return Err(Fault::mismatch(format!("{} has rank {rank}, but is given shape {shape}", subject())));
        }

        let sizes = &shape[..rank];
        for (dim, size) in buffer.dims().iter().zip(sizes) {
            self.define_if_new(dim, *size);
        }
        let mut is_repacked = buffer.elem_offset.as_ref().is_some_and(|at| !at.is_zero() && !self.define_if_new(at, 0));
        for (axis, stride) in buffer.strides.iter().enumerate() {
            is_repacked |= !self.define_if_new(stride, element_count(sizes.get(axis + 1..).unwrap_or_default()));
        }

        let storage = self.storages.len();
        let pointer = storage as u64 * POINTER_SPAN as u64;
        if let Some(PrimExpr::Var(data)) = buffer.data.as_ref().filter(|_| !is_repacked) {
            self.define(data, Atom::Word(pointer));
            self.pointers.insert(data.clone(), group);
        }
        self.storages.push(StorageInfo { buffer: buffer.clone(), scope: StorageScope::Global, depth: 0 });
        let view = self.add_view(buffer, ViewInfo { is_repacked, ..self.plain_view(dtype, Some(group)) });
        let declaration = Declaration {
            buffer: buffer.clone(),
            dtype,
            view,
            sizes: sizes.iter().map(|size| Expr::Word(*size as u64)).collect(),
            strides: Vec::new(),
            offset: Expr::Word(0),
            memory: Backing::Pointer(Expr::Word(pointer)),
        };
        Ok(Kind::Declare(Box::new(declaration)).into())
    }

    /// Gives a size its value if it is a variable that has none, and says whether it is.
    fn define_if_new(&mut self, size: &PrimExpr, value: usize) -> bool {
        let Some(var) = self.new_var(size) else { return false };
        self.define(var, Atom::Word(value as u64));
        true
    }

    fn check_shape(&mut self, buffer: &Buffer, shape: &[usize]) -> Compiled<()> {
        let wanted = self.scalars(buffer.dims()).map_err(|fault| fault.at(self.function.origin))?;
        let wanted = wanted.iter().map(Expr::as_int).collect::<Option<Vec<i64>>>();
        let wanted = wanted.ok_or_else(|| Fault::unsupported(format!("with the shape of `{}`", buffer.name)))?;
        if wanted.iter().zip(shape).all(|(wanted, size)| *wanted == *size as i64) {
            return Ok(());
        }
        let wanted = shape_text(&wanted);
        let shape = shape_text(shape);
        let function = &self.function.name;
        Err(Fault::mismatch(format!("`{}` of `{function}` has shape {wanted}, but is given {shape}", buffer.name)))
    }
}
