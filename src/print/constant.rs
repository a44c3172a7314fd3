//! Prints a constant tensor, as a literal or as an entry of the table.

use std::sync::Arc;

use super::{Doc, Form, Printer};
use crate::ir::relax::Constant;
use crate::ir::{Class, DType};
use crate::tensor::{Scalar, Tensor};

impl Printer<'_> {
    pub(super) fn constant(&mut self, constant: &Arc<Constant>) -> Doc {
        let is_literal = self.style.faithful
            || constant.shape.is_empty() && matches!(constant.dtype.class, Class::Int | Class::Float | Class::Bool);
        match (&constant.reference, is_literal.then(|| Tensor::from_constant(constant)).flatten()) {
            (Some(reference), _) if self.style.faithful => Doc::atom(reference.clone()),
            (_, Some(tensor)) => {
                let elements = self.elements(&tensor.shape, tensor.dtype, &mut tensor.elements());
                self.r("const").call([elements, self.data_dtype(tensor.dtype)])
            }
            _ => {
                let next = self.relax.table.len();
                let index = *self.relax.table.entry(Arc::as_ptr(constant) as usize).or_insert(next);
                // TVM 0.26 has the current spellings but the older key, which only its own table shows.
                const OLDER_KEY: &str = "relax.expr.Constant";
                let is_older = constant.reference.as_ref().is_some_and(|reference| reference.contains(OLDER_KEY));
                let key = if is_older || !self.style.dialect.ty { OLDER_KEY } else { "ir.GenericConst" };
                Doc::atom("metadata").index([Doc::string(key)]).index([Doc::int(index as i64)])
            }
        }
    }

    fn elements(&self, shape: &[usize], dtype: DType, elements: &mut impl Iterator<Item = Scalar>) -> Doc {
        if let Some((count, inner)) = shape.split_first() {
            return Doc::new(Form::List, (0..*count).map(|_| self.elements(inner, dtype, elements)));
        }
        match elements.next().unwrap_or(Scalar::Int(0)) {
            Scalar::Int(value) if dtype.is_bool() => Doc::bool(value != 0),
            Scalar::Int(value) if dtype.class == Class::UInt => Doc::atom((value as u64).to_string()),
            Scalar::Int(value) => Doc::int(value),
            Scalar::Float(value) if !self.style.faithful => self.float(value),
            Scalar::Float(value) if !value.is_finite() => Doc::atom("float").call([self.float(value)]),
            Scalar::Float(value) => {
                // The fewest digits that read back to the same element.
                let rounded = (0..17).filter_map(|digits| format!("{value:.digits$e}").parse::<f64>().ok());
                self.float(rounded.into_iter().find(|short| dtype.round(*short) == value).unwrap_or(value))
            }
        }
    }
}
