//! Structural equality: the same program, up to the names of the variables that it binds.
//!
//! [`Same`] is the one description of the IR's structure. Comparing a node with itself gives its hash, or finds the
//! place that an access path names, so the three cannot disagree.

mod arithmetic;
mod graph;
mod kernel;
mod matcher;
mod scalar;

use std::any::TypeId;
use std::sync::Arc;

pub use matcher::Matcher;
use matcher::{Step, Task};

use super::Origin;
use super::tir::Clause;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Pair up variables that neither side binds, instead of requiring them to be the same.
    pub map_free_vars: bool,
    /// Compare only the types that are written, since inference gives the rest.
    pub written_types_only: bool,
    /// Leave out the name by which a function is public.
    pub ignores_symbols: bool,
    /// The sides see different Python values, so one unknown text may mean two things.
    pub has_two_hosts: bool,
    /// A side was computed here, and TVM may spell its arithmetic or round its constants another way.
    pub is_computed: bool,
}

/// One side of a mismatch.
#[derive(Clone, Debug)]
pub struct Side {
    /// Such as `<root>.body.extent.value`.
    pub path: String,
    /// Of the innermost written node.
    pub origin: Origin,
}

/// The first difference.
#[derive(Clone, Debug)]
pub struct Mismatch {
    pub left: Side,
    pub right: Side,
}

/// Why a difference may not be a real one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Unknown,
    Spelling,
    Symbol,
}

impl Doubt {
    pub fn describe(self) -> &'static str {
        match self {
            Doubt::Unknown => "it depends on Python code whose value is only known when it runs",
            Doubt::Spelling => {
                "they differ only in how equal arithmetic is spelt or rounded, which TVM may do another way"
            }
            Doubt::Symbol => "only their names differ, which matters from TVM 0.14 on; set `tvm-version` to settle it",
        }
    }
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Equal,
    Different(Mismatch),
    Undecided(Mismatch, Doubt),
}

/// Compares strictly: what is unknown equals only the same text.
pub fn compare<T: Same + ?Sized>(left: &T, right: &T, options: Options) -> Result<(), Mismatch> {
    Matcher::new(options, Task::Explain).verdict(left, right)
}

/// Equal, with free variables required to be the same ones.
pub fn same<T: Same + ?Sized>(left: &T, right: &T) -> bool {
    left.same(right, &mut Matcher::new(Options::default(), Task::Compare))
}

/// Compares as TVM would, once the Python around both sides has run.
pub fn decide<T: Same + ?Sized>(left: &T, right: &T, options: Options) -> Verdict {
    let mut lenient = Matcher::new(options, Task::Decide { forgives: true });
    match (lenient.verdict(left, right), lenient.doubt) {
        (Ok(()), None) => Verdict::Equal,
        (Err(mismatch), _) if lenient.is_lost => Verdict::Undecided(mismatch, Doubt::Unknown),
        (Err(mismatch), _) => Verdict::Different(mismatch),
        (Ok(()), Some(doubt)) => Matcher::new(options, Task::Decide { forgives: false })
            .verdict(left, right)
            .map_or_else(|mismatch| Verdict::Undecided(mismatch, doubt), |()| Verdict::Equal),
    }
}

/// The same in every run, and for any two programs that [`decide`] finds equal.
pub fn hash<T: Same + ?Sized>(node: &T, options: Options) -> u64 {
    let mut matcher = Matcher::new(options, Task::Hash);
    node.same(node, &mut matcher);
    matcher.hash
}

/// A node by where it is in memory, which holds while its program is borrowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(usize, TypeId);

impl Address {
    pub fn of<T: ?Sized + 'static>(node: &T) -> Address {
        Address(std::ptr::from_ref(node).addr(), TypeId::of::<T>())
    }
}

/// The nodes along an access path.
#[derive(Clone, Debug, Default)]
pub struct Trail {
    /// Outermost first, each with the length of the path up to it.
    pub nodes: Vec<(Address, usize)>,
    /// How much of the path exists.
    pub followed: usize,
}

pub const ROOT: &str = "<root>";

pub fn follow<T: Same + ?Sized>(root: &T, path: &str) -> Trail {
    if !path.starts_with(ROOT) {
        return Trail::default();
    }
    let mut matcher = Matcher::new(Options::default(), Task::Follow(path));
    matcher.trail.followed = ROOT.len();
    matcher.inside(root, root);
    matcher.trail
}

pub trait Same: 'static {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool;
}

/// Compares fields in order. `field: "name"` gives the name that it has in a path.
macro_rules! fields {
    ($left:expr, $right:expr, $matcher:expr; $($field:ident $(: $name:literal)?),+) => {
        $($matcher.field([$($name,)? stringify!($field)][0], &$left.$field, &$right.$field))&&+
    };
}
use fields;

macro_rules! same {
    ($($ty:ty: |$left:ident, $right:ident, $matcher:ident| $body:expr;)*) => {$(
        impl Same for $ty {
            fn same(&self, $right: &Self, $matcher: &mut Matcher) -> bool {
                let $left = self;
                $body
            }
        }
    )*};
}
use same as describe;

impl<T: Same> Same for [T] {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        matcher.items(self, other, |matcher, left, right| left.same(right, matcher))
    }
}

impl<T: Same> Same for Vec<T> {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        matcher.inside(&self[..], other)
    }
}

impl<T: Same + ?Sized> Same for Arc<T> {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        matcher.inside(&**self, other)
    }
}

impl<T: Same + ?Sized> Same for Box<T> {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        matcher.inside(&**self, other)
    }
}

impl<T: Same> Same for Option<T> {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        matcher.leaf(self.is_some(), other.is_some())
            && self.iter().zip(other).all(|(left, right)| matcher.inside(left, right))
    }
}

impl<T: Same> Same for Clause<T> {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        matcher.at(self.origin, other.origin, |matcher| matcher.inside(&self.value, &other.value))
    }
}

macro_rules! leaves {
    ($($ty:ty),*) => { same! { $($ty: |left, right, matcher| matcher.leaf(left, right);)* } };
}

leaves!(bool, i64, usize, smol_str::SmolStr, super::DType, super::tir::AxisKind, super::tir::LoopKind);
