//! A kernel as the machine runs it: names are numbered, sizes are known, vectors are taken apart, and each loop has a
//! plan.

use smol_str::SmolStr;

use super::operation::Operation;
use crate::ir::gpu::StorageScope;
use crate::ir::{Buffer, DType, Origin, Var};
use crate::kernel::collective::Source;

/// Holds a variable, or an index that is worked out ahead.
pub type Slot = usize;
/// Holds the layout of a buffer.
pub type ViewId = usize;
/// Holds a parameter's memory or an allocation.
pub type StorageId = usize;
/// Tells one load or store from all others.
pub type SiteId = usize;

/// The axes along which the threads of a block lie: `threadIdx.x`, `.y` and `.z`.
pub const THREAD_AXES: [usize; 3] = [7, 6, 5];
pub const WARP_SIZE: usize = crate::kernel::launch::WARP_SIZE as usize;
/// A pointer is its storage times this, plus an offset in bytes.
pub const POINTER_SPAN: i64 = 1 << 44;

pub enum Expr {
    Word(u64),
    Slot(Slot),
    Sum(Box<Sum>),
    Apply(Box<Operation>, Vec<Expr>),
    /// A condition and two values, of which only the picked one is evaluated.
    Select(Box<[Expr; 3]>, DType),
    Load(Box<Access>),
    AddressOf(Box<Access>),
    /// A pointer to where a buffer's offset counts from.
    Data(ViewId),
    ElemOffset(ViewId),
    /// A value that some statements prepare.
    After(Vec<Stmt>, Box<Expr>),
    Shuffle(Box<Shuffle>),
    /// A bit for each active thread of the warp.
    ActiveMask,
    Atomic(Box<Atomic>),
}

/// A constant plus multiples of integers, wrapped to a type.
pub struct Sum {
    pub constant: i64,
    pub terms: Vec<(i64, Expr)>,
    pub dtype: DType,
    /// The machine's adder for it.
    pub adder: usize,
}

/// One lane of a load or a store.
pub struct Access {
    pub site: SiteId,
    pub view: ViewId,
    pub indices: Vec<Expr>,
    /// Of one lane.
    pub dtype: DType,
    /// How many lanes the buffer's element type has, and which one this is.
    pub lanes: i64,
    pub lane: i64,
}

/// What a message says of an access.
pub struct Site {
    pub buffer: Buffer,
    pub origin: Origin,
    pub is_write: bool,
}

/// Each thread takes the value of another in its warp.
pub struct Shuffle {
    pub value: Expr,
    pub dtype: DType,
    pub source: Source,
    pub operand: Expr,
    pub width: Expr,
    pub origin: Origin,
}

/// Updates an element in one thread after another, and gives each its old value.
pub struct Atomic {
    pub access: Access,
    /// Takes the old value and the operands.
    pub update: Operation,
    pub operands: [Expr; 2],
}

pub struct Stmt {
    pub kind: Kind,
    pub origin: Origin,
}

impl From<Kind> for Stmt {
    fn from(kind: Kind) -> Stmt {
        Stmt { kind, origin: Origin::none() }
    }
}

pub enum Kind {
    Bind(Slot, Expr),
    Store(Box<Access>, Expr),
    Accumulate(Box<Accumulation>),
    Eval(Expr),
    If(Expr, Vec<Stmt>, Vec<Stmt>),
    Loop(Box<Loop>),
    While(Expr, Vec<Stmt>),
    Declare(Box<Declaration>),
    Match(Box<Match>),
    /// Fails with a message.
    Fail(String),
    Jump(Jump),
    /// Puts the value into a slot, in the lanes that return.
    Return(Slot, Expr, DType),
    /// The body of a function, at whose end the lanes that have returned go on.
    Call(Vec<Stmt>),
    /// A body in which a fault names these variables, which are words or slots.
    Named(Vec<(Var, Expr)>, Vec<Stmt>),
    /// A body in which some outer allocations are new ones, since TVM would move them there.
    Renew(Vec<StorageId>, Vec<Stmt>),
    Threads(Box<ThreadBlock>),
    Barrier(Barrier),
    AllReduce(Box<AllReduce>),
}

/// Why a lane has stopped. Zero stands for a lane that has not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Jump {
    Continue = 1,
    Break,
    Return,
}

/// `A[i] = A[i] op term`
pub struct Accumulation {
    pub load: Access,
    pub store: Access,
    pub operation: Operation,
    pub term: Expr,
}

pub struct Loop {
    /// Counts the iterations from zero.
    pub counter: Slot,
    pub count: Expr,
    /// The variables that a fault in it names, which are words or slots.
    pub shown: Vec<(Var, Expr)>,
    pub body: Vec<Stmt>,
    pub plan: Plan,
    /// Set if its iterations may run at once and are not proved independent.
    pub watch: Option<Watch>,
}

#[derive(Clone, Copy, Default)]
pub struct Plan {
    pub tiling: Option<Tiling>,
    /// Whether its iterations may go to different cores.
    pub is_independent: bool,
    pub is_reversed: bool,
    /// About how many steps one iteration takes.
    pub work: u64,
}

/// How the iterations of a loop become lanes.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub axis: usize,
    /// The most iterations that run at once.
    pub tile: u64,
    /// With fewer lanes open than this, one iteration after another is quicker.
    pub least_lanes: u64,
    /// The iterations are the steps of a reduction. Their terms are computed at once, and added in order.
    pub is_fold: bool,
}

/// Looks for races between the iterations of a loop.
pub struct Watch {
    /// What a message calls the counter.
    pub name: SmolStr,
    /// The counter's value in the first iteration, for a message.
    pub first: i64,
    pub storages: Vec<StorageId>,
}

/// Lays a buffer out: in the memory that a pointer gives, or else in its own.
pub struct Declaration {
    pub buffer: Buffer,
    /// The type that it is held in.
    pub dtype: DType,
    pub view: ViewId,
    pub sizes: Vec<Expr>,
    pub strides: Vec<Expr>,
    pub offset: Expr,
    pub memory: Backing,
}

pub enum Backing {
    Pointer(Expr),
    /// With the threads that share it.
    Own(StorageId, StorageScope),
}

/// A buffer that stands for a region of another.
pub struct Match {
    pub buffer: Buffer,
    pub view: ViewId,
    pub source: ViewId,
    /// The start and the extent in each dimension of the source.
    pub ranges: Vec<(Expr, Expr)>,
    /// The slots of the variables that it defines.
    pub sizes: Vec<Option<Slot>>,
    pub strides: Vec<Option<Slot>>,
    pub offset: Option<Slot>,
}

/// The threads of one block, which all run the body.
pub struct ThreadBlock {
    /// The extent of each of [`THREAD_AXES`], and the slot for a thread's position on it.
    pub axes: [(Expr, Slot); 3],
    /// What the threads share and write.
    pub watched: Vec<StorageId>,
    pub body: Vec<Stmt>,
}

pub enum Barrier {
    /// All threads of the block must reach it.
    Block,
    /// One that TVM inserts.
    Inserted,
    Warp,
    /// So many threads with the same id must reach it.
    Named {
        id: Expr,
        count: Expr,
    },
}

/// Combines values across the threads of each group, and gives the totals to all of them.
pub struct AllReduce {
    pub group: Group,
    /// Which threads have values to give.
    pub condition: Expr,
    pub values: Vec<(Expr, DType)>,
    /// The combiner reads two lists of values from these slots.
    pub operands: [Vec<Slot>; 2],
    pub combined: Vec<Expr>,
    pub totals: Vec<Slot>,
    /// Is set where any thread of the group gave values.
    pub has_totals: Slot,
    /// The indices of the element that the totals are for.
    pub target: Vec<Expr>,
    /// Is set in one of the threads that have totals for an element.
    pub is_leader: Slot,
}

#[derive(Clone, Copy)]
pub enum Group {
    /// The threads that differ only along these of [`THREAD_AXES`].
    Along([bool; 3]),
    /// Runs of so many consecutive threads.
    Consecutive(usize),
}

/// The steps that a body takes for certain in one lane, unless it faults.
pub fn least_steps(body: &[Stmt]) -> u64 {
    let mut steps = 0u64;
    for stmt in body {
        let own = match &stmt.kind {
            _ if may_jump(stmt) => break,
            Kind::Loop(inner) if let Expr::Word(count) = inner.count => {
                count.saturating_mul(least_steps(&inner.body).saturating_add(1))
            }
            Kind::Threads(block) => {
                let extent = |(extent, _): &(Expr, Slot)| if let Expr::Word(extent) = extent { *extent } else { 0 };
                block.axes.iter().map(extent).fold(least_steps(&block.body).saturating_add(1), u64::saturating_mul)
            }
            Kind::Call(body) | Kind::Named(_, body) | Kind::Renew(_, body) => least_steps(body),
            _ => 0,
        };
        steps = steps.saturating_add(own);
    }
    steps
}

fn may_jump(stmt: &Stmt) -> bool {
    match &stmt.kind {
        Kind::Jump(_) | Kind::Return(..) => true,
        Kind::If(_, then, otherwise) => then.iter().chain(otherwise).any(may_jump),
        Kind::Loop(inner) => inner.body.iter().any(may_jump),
        Kind::Threads(block) => block.body.iter().any(may_jump),
        Kind::While(_, body) | Kind::Named(_, body) | Kind::Renew(_, body) => body.iter().any(may_jump),
        _ => false,
    }
}
