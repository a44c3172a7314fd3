//! A fact about each leaf of a value that may be a tuple of tuples.
//!
//! A pass that tracks something per tensor, such as its layout, keeps one [`NestedMsg`] per variable, and so treats
//! tensors and tuples alike.
//!
//! ```
//! use tvmscript_analyzer::internals::ir::nested::NestedMsg::{self, Leaf, Null};
//!
//! let seen: NestedMsg<u8> = [Leaf(16), Null].into();
//! let needed = [Leaf(32), Leaf(16)].into();
//! assert_eq!(seen.combine(&needed, |a, b| *a.max(b)), Ok([Leaf(32), Leaf(16)].into()));
//! assert!(seen.combine(&Leaf(8), |a, b| *a.max(b)).is_err());
//! ```

use std::fmt;
use std::sync::Arc;

use super::Type;
use super::relax::Expr;

/// Nothing, one fact, or a message for each field of a tuple. Cloning shares the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum NestedMsg<T> {
    /// Nothing is known, of a leaf or of a whole tuple.
    #[default]
    Null,
    Leaf(T),
    Nested(Arc<[NestedMsg<T>]>),
}

/// The outermost level of a message or a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Structure {
    Null,
    Leaf,
    /// A tuple of this many fields.
    Tuple(usize),
}

/// A message does not have the structure that is asked of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub expected: Structure,
    pub found: Structure,
}

impl fmt::Display for Structure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Structure::Null => write!(out, "nothing"),
            Structure::Leaf => write!(out, "a single value"),
            Structure::Tuple(length) => write!(out, "a tuple of length {length}"),
        }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "expected {}, but found {}", self.expected, self.found)
    }
}

impl std::error::Error for Mismatch {}

impl<T> From<Option<T>> for NestedMsg<T> {
    fn from(leaf: Option<T>) -> NestedMsg<T> {
        leaf.map_or(NestedMsg::Null, NestedMsg::Leaf)
    }
}

impl<T, const N: usize> From<[NestedMsg<T>; N]> for NestedMsg<T> {
    fn from(fields: [NestedMsg<T>; N]) -> NestedMsg<T> {
        NestedMsg::Nested(fields.into())
    }
}

impl<T> FromIterator<NestedMsg<T>> for NestedMsg<T> {
    fn from_iter<I: IntoIterator<Item = NestedMsg<T>>>(fields: I) -> NestedMsg<T> {
        NestedMsg::Nested(fields.into_iter().collect())
    }
}

impl<T> NestedMsg<T> {
    pub fn structure(&self) -> Structure {
        match self {
            NestedMsg::Null => Structure::Null,
            NestedMsg::Leaf(_) => Structure::Leaf,
            NestedMsg::Nested(fields) => Structure::Tuple(fields.len()),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, NestedMsg::Null)
    }

    pub fn is_leaf(&self) -> bool {
        matches!(self, NestedMsg::Leaf(_))
    }

    fn mismatch(&self, expected: Structure) -> Mismatch {
        Mismatch { expected, found: self.structure() }
    }

    /// The fact that a leaf holds.
    pub fn leaf(&self) -> Result<&T, Mismatch> {
        if let NestedMsg::Leaf(leaf) = self { Ok(leaf) } else { Err(self.mismatch(Structure::Leaf)) }
    }

    /// The messages of a tuple's fields, if it is nested.
    pub fn fields(&self) -> Option<&[NestedMsg<T>]> {
        if let NestedMsg::Nested(fields) = self { Some(fields) } else { None }
    }

    /// The message of one field. Every field of a null is null.
    pub fn field(&self, index: usize) -> Result<&NestedMsg<T>, Mismatch> {
        match self {
            NestedMsg::Null => Ok(self),
            _ => self.fields().and_then(|fields| fields.get(index)).ok_or(self.mismatch(Structure::Tuple(index + 1))),
        }
    }

    /// Checks that it can describe a tuple of this length.
    fn fits_tuple(&self, length: usize) -> Result<(), Mismatch> {
        let expected = Structure::Tuple(length);
        if self.is_null() || self.structure() == expected { Ok(()) } else { Err(self.mismatch(expected)) }
    }

    /// Its facts, from left to right.
    pub fn leaves(&self) -> impl Iterator<Item = &T> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            loop {
                match pending.pop()? {
                    NestedMsg::Null => {}
                    NestedMsg::Leaf(leaf) => return Some(leaf),
                    NestedMsg::Nested(fields) => pending.extend(fields.iter().rev()),
                }
            }
        })
    }

    /// Whether the two have one structure, and each pair of leaves passes the test.
    pub fn eq_by<U>(&self, other: &NestedMsg<U>, mut test: impl FnMut(&T, &U) -> bool) -> bool {
        fn go<T, U>(left: &NestedMsg<T>, right: &NestedMsg<U>, test: &mut impl FnMut(&T, &U) -> bool) -> bool {
            match (left, right) {
                (NestedMsg::Leaf(left), NestedMsg::Leaf(right)) => test(left, right),
                (NestedMsg::Nested(left), NestedMsg::Nested(right)) => {
                    left.len() == right.len()
                        && left.iter().zip(right.iter()).all(|(left, right)| go(left, right, test))
                }
                _ => left.is_null() && right.is_null(),
            }
        }
        go(self, other, &mut test)
    }

    /// Replaces each leaf by a message, which may be null or nested.
    pub fn map<U>(&self, mut change: impl FnMut(&T) -> NestedMsg<U>) -> NestedMsg<U> {
        fn go<T, U>(message: &NestedMsg<T>, change: &mut impl FnMut(&T) -> NestedMsg<U>) -> NestedMsg<U> {
            match message {
                NestedMsg::Null => NestedMsg::Null,
                NestedMsg::Leaf(leaf) => change(leaf),
                NestedMsg::Nested(fields) => fields.iter().map(|field| go(field, change)).collect(),
            }
        }
        go(self, &mut change)
    }

    /// Merges two messages leaf by leaf. Null is the identity.
    pub fn combine(&self, other: &Self, mut merge: impl FnMut(&T, &T) -> T) -> Result<Self, Mismatch>
    where
        T: Clone,
    {
        fn go<T: Clone>(
            left: &NestedMsg<T>,
            right: &NestedMsg<T>,
            merge: &mut impl FnMut(&T, &T) -> T,
        ) -> Result<NestedMsg<T>, Mismatch> {
            match (left, right) {
                (NestedMsg::Null, only) | (only, NestedMsg::Null) => Ok(only.clone()),
                (NestedMsg::Leaf(left), _) => Ok(NestedMsg::Leaf(merge(left, right.leaf()?))),
                (NestedMsg::Nested(fields), _) => {
                    right.fits_tuple(fields.len())?;
                    fields.iter().enumerate().map(|(index, field)| go(field, right.field(index)?, merge)).collect()
                }
            }
        }
        go(self, other, &mut merge)
    }

    /// Follows the tuples that an expression spells out. Anything else is a leaf, even a variable of tuple type.
    pub fn from_expr(expr: &Expr, mut leaf: impl FnMut(&Expr) -> Self) -> Self {
        unfold(expr, &|expr| if let Expr::Tuple(fields) = expr { Some(fields.to_vec()) } else { None }, &mut leaf)
    }

    /// Follows the tuples of a type.
    pub fn from_type(ty: &Type, mut leaf: impl FnMut(&Type) -> Self) -> Self {
        unfold(ty, &|ty| if let Type::Tuple(fields) = ty { Some(fields.to_vec()) } else { None }, &mut leaf)
    }

    /// Follows the tuples of an expression's type. `leaf` is given projections such as `x[1][0]`.
    pub fn from_expr_by_type(expr: &Expr, mut leaf: impl FnMut(&Expr) -> Self) -> Self {
        unfold(expr, &projections, &mut leaf)
    }

    /// Calls `visit` on each part of `expr` that is no spelt-out tuple, with the part of the message that is about it.
    pub fn decompose(&self, expr: &Expr, mut visit: impl FnMut(&Expr, &Self)) -> Result<(), Mismatch> {
        fn go<T>(
            message: &NestedMsg<T>,
            expr: &Expr,
            visit: &mut impl FnMut(&Expr, &NestedMsg<T>),
        ) -> Result<(), Mismatch> {
            let Expr::Tuple(fields) = expr else {
                visit(expr, message);
                return Ok(());
            };
            message.fits_tuple(fields.len())?;
            fields.iter().enumerate().try_for_each(|(index, field)| go(message.field(index)?, field, visit))
        }
        go(self, expr, &mut visit)
    }

    /// The expression of this structure. `leaf` is given `None` for a null. All the projections of one tuple, in
    /// order, give that tuple.
    pub fn to_expr(&self, mut leaf: impl FnMut(Option<&T>) -> Expr) -> Expr {
        fn go<T>(message: &NestedMsg<T>, leaf: &mut impl FnMut(Option<&T>) -> Expr) -> Expr {
            let Some(fields) = message.fields() else { return leaf(message.leaf().ok()) };
            let fields: Vec<Expr> = fields.iter().map(|field| go(field, leaf)).collect();
            projected_tuple(&fields).cloned().unwrap_or_else(|| Expr::tuple(fields))
        }
        go(self, &mut leaf)
    }

    /// Changes the leaves of an expression, following the tuples of its type. `change` is given each leaf with its
    /// part of every message, and answers `None` to keep it. A tuple whose leaves are all kept is the same node.
    pub fn transform_leaves<const N: usize>(
        expr: &Expr,
        messages: [&Self; N],
        mut change: impl FnMut(&Expr, [&Self; N]) -> Option<Expr>,
    ) -> Result<Expr, Mismatch> {
        fn go<T, const N: usize>(
            expr: &Expr,
            messages: [&NestedMsg<T>; N],
            change: &mut impl FnMut(&Expr, [&NestedMsg<T>; N]) -> Option<Expr>,
        ) -> Result<Option<Expr>, Mismatch> {
            let Some(mut fields) = projections(expr) else {
                let nested = messages.iter().find(|message| message.fields().is_some());
                return nested
                    .map_or_else(|| Ok(change(expr, messages)), |nested| Err(nested.mismatch(Structure::Leaf)));
            };
            messages.iter().try_for_each(|message| message.fits_tuple(fields.len()))?;
            let mut is_changed = false;
            for (index, field) in fields.iter_mut().enumerate() {
                if let Some(new) = go(field, messages.map(|message| message.field(index).unwrap_or(message)), change)? {
                    (*field, is_changed) = (new, true);
                }
            }
            Ok(is_changed.then(|| Expr::tuple(fields)))
        }
        Ok(go(expr, messages, &mut change)?.unwrap_or_else(|| expr.clone()))
    }
}

fn unfold<S, T>(
    whole: &S,
    parts: &impl Fn(&S) -> Option<Vec<S>>,
    leaf: &mut impl FnMut(&S) -> NestedMsg<T>,
) -> NestedMsg<T> {
    match parts(whole) {
        Some(fields) => fields.iter().map(|field| unfold(field, parts, leaf)).collect(),
        None => leaf(whole),
    }
}

/// The fields of a value of tuple type.
fn projections(expr: &Expr) -> Option<Vec<Expr>> {
    if let Expr::Tuple(fields) = expr {
        return Some(fields.to_vec());
    }
    let Type::Tuple(types) = expr.ty() else { return None };
    let tuple = Arc::new(expr.clone());
    Some((0..types.len()).map(|index| Expr::Field(tuple.clone(), index)).collect())
}

/// The tuple of which these are all the projections, in order.
fn projected_tuple(fields: &[Expr]) -> Option<&Expr> {
    fn is_same(left: &Expr, right: &Expr) -> bool {
        match (left, right) {
            (Expr::Field(left, at), Expr::Field(right, other)) => at == other && is_same(left, right),
            (Expr::Call(left), Expr::Call(right)) => Arc::ptr_eq(left, right),
            (Expr::Tuple(left), Expr::Tuple(right)) => Arc::ptr_eq(left, right),
            _ => left.as_var().is_some_and(|var| right.as_var() == Some(var)),
        }
    }
    let Expr::Field(tuple, _) = fields.first()? else { return None };
    let is_projection = |(position, field): (usize, &Expr)| matches!(field, Expr::Field(of, index) if *index == position && is_same(of, tuple));
    let is_whole = matches!(tuple.ty(), Type::Tuple(types) if types.len() == fields.len());
    (is_whole && fields.iter().enumerate().all(is_projection)).then_some(tuple)
}
