//! Return annotations that no result can have. TVM believes the annotation, and callers get the wrong type.

use super::{Fault, Focus};
use crate::diagnostic::Rule;
use crate::dialect::Dialect;
use crate::ir::relax::{Expr, Function};
use crate::ops::relation::{Fit, fit};
use crate::print;

pub fn check(function: &Function, dialect: Dialect, found: &mut Vec<Fault>) {
    let actual = function.body.result.value.ty();
    if let Some(annotated) = &function.annotated_ret
        && fit(annotated, &actual).max(fit(&actual, annotated)) == Fit::Never
    {
        let message = format!(
            "the annotation says {}, but the result is {}",
            print::ty(annotated, dialect),
            print::ty(&actual, dialect)
        );
        found.push(Fault {
            focus: Focus::ReturnAnnotation,
            ..Fault::new(Rule::ReturnMismatch, function.origin, message)
        });
    }
    for binding in function.body.bindings() {
        if let Expr::Func(inner) = &binding.value {
            check(inner, dialect, found);
        }
    }
}
