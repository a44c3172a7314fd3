//! TensorIR: loops, blocks and buffers.

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::substitute::Substitution;
use super::{Attr, Attrs, BinOp, Buffer, DType, FuncType, Opaque, Origin, PrimExpr, Shape, Type, Var, Why};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stmt(Arc<StmtNode>);

#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StmtNode {
    pub kind: StmtKind,
    #[serde(skip)]
    pub origin: Origin,
}

impl Deref for Stmt {
    type Target = StmtNode;
    fn deref(&self) -> &StmtNode {
        &self.0
    }
}

/// The storage scope that marks a pointer as `T.TensorMap()`.
pub const TENSOR_MAP: &str = "tensormap";

/// The keys of the attribute scopes that `T.device_entry()` and `T.hint(...)` open.
pub const DEVICE_ENTRY: &str = "tirx.device_entry";
pub const HINT: &str = "tirx_hint";

/// What the key of an annotation starts with if lowering makes an attribute scope of it.
pub const PRAGMA: &str = "pragma_";
/// The function attribute that `persistent=True` sets.
pub const PERSISTENT: &str = "tirx.persistent_kernel";

pub type Body = Vec<Stmt>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StmtKind {
    Store {
        buffer: Buffer,
        indices: Box<[PrimExpr]>,
        value: PrimExpr,
    },
    Eval(PrimExpr),
    /// An immutable binding, in scope for the rest of its body.
    Bind {
        var: Var,
        value: PrimExpr,
    },
    /// `x, y = T.cta_id([...])` and the like: the position of this thread, for the rest of its body.
    Ids {
        vars: Vec<Var>,
        call: PrimExpr,
    },
    For(Box<Loop>),
    While {
        condition: PrimExpr,
        body: Body,
    },
    If(Box<Branch>),
    Block(Box<Block>),
    /// Memory that lives for the rest of its body.
    Alloc {
        buffer: Buffer,
        annotations: Attrs,
    },
    /// A view of existing memory.
    Decl(Buffer),
    Scope(Box<Scope>),
    Assert {
        condition: PrimExpr,
        message: Attr,
    },
    Return(PrimExpr),
    Break,
    Continue,
    /// A statement that the analyzer cannot follow, with whatever is indented under it.
    Opaque {
        code: Arc<Opaque>,
        body: Body,
    },
}

impl Stmt {
    pub fn new(kind: StmtKind, origin: Origin) -> Stmt {
        Stmt(Arc::new(StmtNode { kind, origin }))
    }

    pub fn is(&self, other: &Stmt) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn as_loop(&self) -> Option<&Loop> {
        if let StmtKind::For(found) = &self.kind { Some(found) } else { None }
    }

    pub fn as_block(&self) -> Option<&Block> {
        if let StmtKind::Block(block) = &self.kind { Some(block) } else { None }
    }

    /// The thread axis that a loop or a launch binds, with its extent.
    pub fn bound_axis(&self) -> Option<(&SmolStr, &PrimExpr)> {
        match &self.kind {
            StmtKind::For(inner) if let LoopKind::Thread(tag) = &inner.kind => Some((tag, &inner.range.extent)),
            StmtKind::Scope(scope) if let ScopeKind::Launch { tag, extent, .. } = &scope.kind => Some((tag, extent)),
            _ => None,
        }
    }

    /// The statements directly inside, in the order in which they run.
    pub fn children(&self) -> impl Iterator<Item = &Stmt> {
        let (first, second): (&[Stmt], &[Stmt]) = match &self.kind {
            StmtKind::For(inner) => (&inner.body, &[]),
            StmtKind::While { body, .. } | StmtKind::Opaque { body, .. } => (body, &[]),
            StmtKind::Scope(scope) => (&scope.body, &[]),
            StmtKind::If(branch) => (&branch.then, branch.otherwise.as_ref().map_or(&[], |other| &other.value)),
            StmtKind::Block(block) => (block.init.as_ref().map_or(&[], |init| &init.value), &block.body),
            _ => (&[], &[]),
        };
        first.iter().chain(second)
    }

    /// Whether this statement or one inside it passes the test.
    pub fn any(&self, test: &mut impl FnMut(&Stmt) -> bool) -> bool {
        test(self) || self.children().any(|child| child.any(test))
    }
}

/// A part of a statement that has a line of its own in the text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Clause<T> {
    pub value: T,
    #[serde(skip)]
    pub origin: Origin,
}

impl<T> Clause<T> {
    pub fn unwritten(value: T) -> Clause<T> {
        Clause { value, origin: Origin::none() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Range {
    pub min: PrimExpr,
    pub extent: PrimExpr,
}

impl Range {
    pub fn up_to(extent: PrimExpr) -> Range {
        Range { min: PrimExpr::constant(0, extent.dtype().settled()), extent }
    }

    pub fn point(at: PrimExpr) -> Range {
        Range { extent: PrimExpr::constant(1, at.dtype().settled().element()), min: at }
    }

    /// One past the last value.
    pub fn end(&self) -> PrimExpr {
        self.min.clone() + &self.extent
    }

    /// The conditions under which a value lies in it.
    pub fn contains(&self, value: &PrimExpr) -> [PrimExpr; 2] {
        [PrimExpr::binary(BinOp::Le, &self.min, value), value.clone().less(self.end())]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoopKind {
    Serial,
    Parallel,
    Vectorized,
    Unrolled,
    Thread(SmolStr),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loop {
    pub var: Var,
    pub range: Range,
    /// Absent for 1.
    pub step: Option<PrimExpr>,
    pub kind: LoopKind,
    pub annotations: Attrs,
    pub body: Body,
}

impl Loop {
    pub fn serial(var: Var, extent: PrimExpr, body: Body) -> Loop {
        let range = Range { min: PrimExpr::constant(0, var.dtype()), extent };
        Loop { var, range, step: None, kind: LoopKind::Serial, annotations: Attrs::default(), body }
    }

    pub fn at(self, origin: Origin) -> Stmt {
        Stmt::new(StmtKind::For(Box::new(self)), origin)
    }

    /// Whether `T.grid` can spell it.
    pub fn is_plain(&self) -> bool {
        self.kind == LoopKind::Serial && self.range.min.is_zero() && self.step.is_none() && self.annotations.is_empty()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Branch {
    pub condition: PrimExpr,
    pub then: Body,
    pub otherwise: Option<Clause<Body>>,
}

/// An attribute over a body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scope {
    pub kind: ScopeKind,
    pub body: Body,
    /// Written as a call that covers the rest of its suite, and not as a `with`.
    pub is_open: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScopeKind {
    Attr { node: Attr, key: SmolStr, value: PrimExpr },
    Launch { var: Var, tag: SmolStr, extent: PrimExpr },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AxisKind {
    Spatial,
    Reduce,
    Scan,
    Opaque,
}

impl AxisKind {
    pub fn name(self) -> &'static str {
        match self {
            AxisKind::Spatial => "spatial",
            AxisKind::Reduce => "reduce",
            AxisKind::Scan => "scan",
            AxisKind::Opaque => "opaque",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Axis {
    pub var: Var,
    pub kind: AxisKind,
    pub domain: Range,
    pub value: PrimExpr,
    /// Written with `T.axis.remap`.
    pub remapped: bool,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Region {
    pub buffer: Buffer,
    pub ranges: Vec<Range>,
}

impl Region {
    /// What one load or store touches.
    pub fn of_element(buffer: &Buffer, indices: &[PrimExpr]) -> Region {
        let range = |index: &PrimExpr| match index.as_ramp() {
            Some([base, stride, lanes]) => Range { min: base.clone(), extent: (lanes.clone() - 1) * stride + 1 },
            None => Range::point(index.clone()),
        };
        Region { buffer: buffer.clone(), ranges: indices.iter().map(range).collect() }
    }

    pub fn whole(buffer: &Buffer) -> Region {
        Region { buffer: buffer.clone(), ranges: buffer.dims().iter().cloned().map(Range::up_to).collect() }
    }
}

/// A buffer that stands for a region of another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Match {
    pub buffer: Buffer,
    pub source: Region,
}

/// Tells a block from all others, whatever their names, and stays with it through changes. Each default is a new
/// one. Structural equality ignores it.
#[derive(Clone, Debug, Default)]
pub struct BlockId(Arc<()>);

impl PartialEq for BlockId {
    fn eq(&self, other: &BlockId) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Block {
    #[serde(skip)]
    pub id: BlockId,
    pub name: SmolStr,
    pub axes: Vec<Axis>,
    pub predicate: Option<Clause<PrimExpr>>,
    /// Absent where the author leaves them to be inferred.
    pub reads: Option<Clause<Vec<Region>>>,
    pub writes: Option<Clause<Vec<Region>>>,
    pub annotations: Clause<Attrs>,
    pub allocs: Vec<Buffer>,
    pub matches: Vec<Match>,
    pub init: Option<Clause<Body>>,
    pub body: Body,
}

impl Block {
    /// Replaces its axes by the values that they are bound to.
    pub fn bindings(&self) -> Substitution {
        Substitution::of(self.axes.iter().map(|axis| (axis.var.clone(), axis.value.clone())))
    }

    pub fn at(self, origin: Origin) -> Stmt {
        Stmt::new(StmtKind::Block(Box::new(self)), origin)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Param {
    Scalar(Var),
    /// `handle` is the parameter that `T.match_buffer` bound it to, if it was written that way.
    Buffer {
        buffer: Buffer,
        handle: Option<Var>,
    },
}

impl Param {
    /// The type of the argument that Relax passes for it.
    pub fn relax_type(&self) -> Type {
        match self {
            Param::Scalar(var) if matches!(var.ty, Type::Pointer(_)) => Type::Any,
            Param::Scalar(var) => var.ty.clone(),
            Param::Buffer { buffer, .. } if buffer.shape.is_none() || buffer.dtype.is_unknown() => {
                Type::Unknown(Why::Host)
            }
            Param::Buffer { buffer, .. } => match &buffer.shape {
                Some(dims) if dims.iter().all(|dim| dim.dtype() == DType::INT64) => {
                    Type::tensor(Shape::Dims(dims.clone()), Some(buffer.dtype))
                }
                _ => Type::tensor(
                    buffer.dims().iter().map(|dim| dim.clone().coerce(DType::INT64)).collect(),
                    Some(buffer.dtype),
                ),
            },
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrimFunc {
    pub name: SmolStr,
    pub params: Vec<Param>,
    pub ret: Option<Type>,
    pub attrs: Clause<Attrs>,
    pub private: bool,
    /// Whether it may hold blocks, and is not TIRx.
    pub schedulable: bool,
    pub body: Body,
    #[serde(skip)]
    pub origin: Origin,
    #[serde(skip)]
    pub decorator: Origin,
}

impl PrimFunc {
    /// The type by which Relax knows it.
    pub fn ty(&self, pure: Option<bool>) -> Type {
        let ret = match &self.ret {
            None => Type::void(),
            Some(Type::Pointer(_)) => Type::Any,
            Some(other) => other.clone(),
        };
        FuncType { params: Some(self.params.iter().map(Param::relax_type).collect()), ret, pure }.into()
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.params
            .iter()
            .filter_map(|param| if let Param::Buffer { buffer, .. } = param { Some(buffer) } else { None })
    }
}

/// Whether the parser puts a root block around this function body, even if no buffer needs one.
pub fn needs_root(body: &[Stmt]) -> bool {
    match body {
        [only] if let Some(block) = only.as_block() => !block.axes.is_empty(),
        _ => body.iter().any(|stmt| stmt.any(&mut |inner| inner.as_block().is_some())),
    }
}
