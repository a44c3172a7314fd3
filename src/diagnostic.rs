//! The rules that are checked, and a report of one being broken.

use crate::text::{TextRange, TextSize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// TVM would reject the definition.
    Error,
    /// TVM accepts it, yet it is provably wrong.
    Warning,
    /// Unused, outdated or could be simpler.
    Hint,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Hint => "hint",
        }
    }
}

macro_rules! rules {
    ($($name:ident $code:literal $severity:ident $explanation:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Rule {
            $(#[doc = $explanation] $name),*
        }

        impl Rule {
            pub const ALL: &[Rule] = &[$(Rule::$name),*];

            pub fn code(self) -> &'static str {
                match self { $(Rule::$name => $code),* }
            }

            pub fn severity(self) -> Severity {
                match self { $(Rule::$name => Severity::$severity),* }
            }

            pub fn explanation(self) -> &'static str {
                match self { $(Rule::$name => $explanation),* }
            }
        }
    };
}

rules! {
    Syntax "syntax-error" Error
    "The statement is not valid Python. The rest of the definition is still checked, and the names that the \
     statement would bind are taken as unknown."

    UndefinedName "undefined-name" Error
    "The name is not bound in the definition, in the Python around it, or among Python's builtins. A name bound \
     inside a loop, block or branch ends with it."

    UnknownMember "unknown-member" Error
    "`T`, `R`, `I` or the module has no member of this name."

    BadArguments "bad-arguments" Error
    "A call has too many or too few arguments, or a keyword that the callee does not take."

    InvalidArgument "invalid-argument" Error
    "An argument has a value that the callee rejects, such as an axis beyond the tensor's rank or an unknown dtype."

    TypeMismatch "type-mismatch" Error
    "A value is of another kind than its place needs, such as a tuple where a tensor is expected."

    ShapeMismatch "shape-mismatch" Error
    "Two shapes that must agree provably differ. Sizes that may or may not be equal, such as `n` and `m`, are \
     not reported."

    DtypeMismatch "dtype-mismatch" Error
    "Two data types that must agree differ, or an operation does not take this data type. Relax never converts \
     implicitly: use `R.astype`."

    AnnotationMismatch "annotation-mismatch" Error
    "A variable's annotation contradicts the type of its value. Correct the annotation or leave it out."

    MissingAnnotation "missing-annotation" Error
    "Every parameter of a TVMScript function needs a type annotation."

    IndexCount "index-count" Error
    "A buffer is accessed with another number of indices than it has dimensions."

    IndexOutOfRange "tuple-index" Error
    "A constant index lies outside the tuple."

    UnpackCount "unpack-count" Error
    "The number of names on the left differs from the number of values, as in `for i, j in T.grid(8)`."

    DataflowEscape "dataflow-escape" Error
    "A variable bound in `with R.dataflow():` is visible after the block only if `R.output` lists it."

    ImpureCall "impure-call" Error
    "A call with side effects stands in a pure function or in a dataflow block. Mark the function \
     `@R.function(pure=False)` and keep the call outside dataflow blocks, or use a pure form such as \
     `R.call_pure_packed`."

    MissingReturn "missing-return" Error
    "A Relax function must end by returning a value."

    BranchResult "branch-result" Error
    "A Relax `if` is an expression: it needs an `else`, and both branches must end by binding the same name."

    UnusedValue "unbound-value" Error
    "In a Relax function, an expression that has a value must be bound to a name."

    Misplaced "misplaced-statement" Error
    "The statement is not allowed here, such as `T.reads` outside a block or `if` inside a dataflow block."

    Duplicate "duplicate-definition" Error
    "Something that can be given once is given twice, such as a function name in a module or a block's `T.init`."

    UnboundSize "undefined-symbolic-var" Error
    "A symbolic size is used, but no parameter's shape and no `R.match_cast` gives it a value."

    InvalidSymbol "invalid-global-symbol" Error
    "A function's `global_symbol` attribute differs from its name in the module, or is set on a private function."

    ForcedPurity "force-pure-conflict" Error
    "`relax.force_pure` vouches that a function is pure, so the function cannot also be `pure=False`."

    DataflowCapture "dataflow-var-in-type" Error
    "A variable that is local to a dataflow block cannot be part of a type, or be captured by a nested function."

    DeviceMismatch "device-mismatch" Error
    "Tensors that must be on one virtual device are on different ones, or a device is not declared in the module."

    UndefinedVariable "undefined-variable" Error
    "A kernel uses a variable or buffer that nothing gives a value: it is not a parameter, a size of a parameter, \
     a loop variable, an axis, or an allocation in scope."

    LoopVarInBlock "loop-var-in-block" Error
    "A block sees the loops around it only through its axes. Bind the loop variable with `T.axis` and use the axis."

    NeedsSchedulable "block-without-s-tir" Error
    "From TVM 0.25 on, a function that holds blocks needs `@T.prim_func(s_tir=True)`."

    OpaqueAccess "regions-required" Error
    "A block that uses a buffer through its pointer must spell out `T.reads` and `T.writes`, since they cannot be \
     inferred."

    LocalInRegion "local-in-inferred-region" Error
    "A block allocates a buffer or a mutable scalar in its body and leaves its regions to be inferred, so they would \
     mention it outside its scope. Write `x: T.let = ...` or `T.sblock_alloc_buffer`, or spell out the regions."

    Reassigned "immutable-reassigned" Error
    "A parameter, loop variable, axis or `T.let` is given a second value in the scope that defines it."

    LaneMismatch "lane-mismatch" Error
    "Two vectors that must have the same number of lanes differ, or a vector has no valid length. A store never \
     broadcasts: use `T.Broadcast`."

    LiteralRange "literal-out-of-range" Error
    "A constant does not fit the data type it is given, or a shift is by more bits than the type has."

    OutdatedSpelling "outdated-spelling" Error
    "The file's TVM version has renamed or removed this spelling. The message names what replaces it."

    OutOfBounds "out-of-bounds" Warning
    "An element outside a buffer is read or written. With symbolic sizes this is reported only if no choice of them \
     avoids it, or if a loop rounds the size up and nothing guards the last tile.\n\n\
     for p in range(30):\n    D[p] = X[p + 1] - X[p]  # X has 30 elements"

    Race "race" Warning
    "Two iterations of a parallel or vectorised loop, or two GPU threads with no barrier between them, touch one \
     element, and one of them writes it. A block's declared reduction may be bound to threads, and threads may all store \
     one value.\n\n\
     for k in T.parallel(64):\n    total[0] = total[0] + X[k]"

    AxisOutOfDomain "axis-out-of-domain" Warning
    "An axis is bound to a value outside the domain that it declares. Schedules trust the domain. Widen it, or \
     guard the block with `T.where`.\n\n\
     for tile, lane in T.grid(4, 8):\n    with T.sblock(\"copy\"):\n        v = T.axis.spatial(30, tile * 8 + lane)"

    AxisKind "axis-kind" Warning
    "A reduction axis is declared spatial, or the reverse. `T.init` then runs at the wrong iterations, and schedules \
     reorder what they must not.\n\n\
     vi, vk = T.axis.remap(\"SS\", [i, k])  # should be \"SR\"\nS[vi] = S[vi] + X[vi, vk]"

    Uninitialised "uninitialised-read" Warning
    "An element of a buffer that the kernel allocates is read before anything is written to it. Adding onto a \
     parameter is legal. On a GPU, what another thread wrote to its own local buffer does not count.\n\n\
     S = T.sblock_alloc_buffer((8,))\n...\nS[vi] = S[vi] + X[vi, vk]  # with no T.init"

    MissingRegion "missing-region" Warning
    "A block touches an element that its `T.reads` or `T.writes` leaves out. Schedules and buffer compaction trust \
     those regions.\n\n\
     T.reads(X[v])\nY[v] = X[v] + X[v + 1]"

    FloatIndex "float-index" Warning
    "An index is a float. TVM parses this, and fails only when it generates code.\n\n\
     Y[i] = X[i * 0.5]"

    IndexOverflow "index-overflow" Warning
    "An int32 index reaches a value that does not fit. Give the loops `T.int64` extents.\n\n\
     for i, j in T.grid(65536, 65536):\n    X[i * 65536 + j] = 0"

    ReturnMismatch "return-mismatch" Warning
    "A Relax function's return annotation contradicts its result. TVM believes the annotation, so callers are \
     checked against the wrong type.\n\n\
     def f(x: R.Tensor((6, 10))) -> R.Tensor((10,)):\n    return R.mean(x, axis=1)"

    TooManyThreads "too-many-threads" Warning
    "The extents of `threadIdx` in one launch multiply to more than 1024, or than the target's `max_num_threads`.\n\n\
     for t in T.thread_binding(2048, thread=\"threadIdx.x\"):"

    ThreadExtent "thread-extent" Warning
    "One thread tag has two extents in one launch.\n\n\
     for b in T.thread_binding(4, thread=\"blockIdx.x\"):\n    for t in T.thread_binding(32, thread=\"threadIdx.x\"): ...\n    \
     for t in T.thread_binding(64, thread=\"threadIdx.x\"): ..."

    DivergentBarrier "divergent-barrier" Warning
    "Some threads of a block wait at a barrier that others do not reach. The block may hang.\n\n\
     if tx < 16:\n    T.cuda.cta_sync()"

    MissingBarrier "missing-barrier" Warning
    "TVM's default pipeline inserts the barriers that shared memory needs, but fails where one would stand under a \
     condition, or where a condition or an extent reads shared memory. End the branch before the barrier is needed, or \
     wrap a condition that all threads agree on in `T.tvm_thread_invariant`.\n\n\
     if tx < 16:\n    S[tx] = X[tx]\n    Y[tx] = S[15 - tx]"

    TooMuchSharedMemory "too-much-shared-memory" Warning
    "The shared buffers that a block uses at one time take more than 48 KiB, or with `shared.dyn` more than 227 KiB. \
     Each counts at the size that TVM shrinks it to.\n\n\
     S = T.alloc_shared((128, 128), \"float32\")"

    OutsideThreads "outside-threads" Warning
    "A kernel for a GPU touches a parameter outside any thread. The host cannot reach that memory, and TVM refuses to \
     compile it.\n\n\
     T.func_attr({\"target\": T.target(\"cuda\")})\nfor i in range(64):\n    Y[i] = X[i]"

    MisspeltString "misspelt-string" Warning
    "A storage scope, a thread tag or an attribute key is nearly one of TVM's. The parser takes any string. Lowering \
     then fails on a scope or a tag, and ignores a key.\n\n\
     S = T.sblock_alloc_buffer((32,), scope=\"sharde\")"

    TileOperands "tile-operands" Warning
    "TVM's CUDA backend has no lowering for a tile primitive with these operands. Those of an elementwise primitive or \
     a reduction must all be local or all be shared. A copy and a reduction keep the dtype, and elementwise operands \
     must broadcast to one shape.\n\n\
     R = T.alloc_local((4,), \"float16\")\nTx.copy(R, X[tx, 0:4])  # X is float32"

    Uncoalesced "uncoalesced-access" Hint
    "The threads of a warp touch at least twice as many sectors of global memory as their bytes would fill. Let \
     `threadIdx.x` run along the last dimension, or stage the data through shared memory.\n\n\
     Y[i, tx] = X[tx, i]"

    BankConflict "bank-conflict" Hint
    "Threads of a warp want different words from one of the 32 banks of shared memory, so they take turns. Padding the \
     rows spreads a column over the banks.\n\n\
     S = T.alloc_shared((32, 32), \"float32\")\nY[i, tx] = S[tx, i]"

    IgnoredSpelling "ignored-spelling" Warning
    "The file's TVM version parses this old spelling, but ignores it or reads it another way.\n\n\
     T.func_attr({\"tir.noalias\": True})  # the compiler looks for \"tirx.noalias\""

    UnschedulableBuffer "unschedulable-buffer" Hint
    "From TVM 0.24 on, `T.alloc_buffer` beside blocks is a statement, and primitives such as `compute_inline` take \
     the buffer for an output. It used to mean what `T.sblock_alloc_buffer` means now.\n\n\
     S = T.alloc_buffer((8,))"

    OnlyPrinted "only-printed" Hint
    "TVM prints this between two passes, but cannot read it back. It is read here.\n\n\
     R.builtin.alloc_tensor(shape, dtype, 0, ty_args=(R.Tensor,))"

    Unused "unused" Hint
    "Nothing uses this pure binding, buffer, parameter or private function. A name that starts with an underscore \
     is not reported.\n\n\
     spare = R.exp(x)\nreturn x"

    FailedAssertion "failed-assertion" Warning
    "A test of this file fails. Its statements were followed with the passes and schedule primitives of this tool; \
     the place is the first difference in the expected program."

    BrokenAssumption "broken-assumption" Error
    "An `assert` before a definition does not hold, so Python stops before it gets there. An edit that relies on a \
     constant's value says so with such an `assert`.\n\n\
     M = 100\nassert M % 8 == 0"

    UnusedExample "unused-example" Warning
    "An `example` comment is not a call that leads to a definition, so it gives no values to any.\n\n\
     # tvmscript: example make(8, \"float16\", 1)  # `make` takes two arguments"

    AssumedVersion "assumed-version" Hint
    "Only the text says that this file is written for TVM 0.24 or 0.25, and a forgotten `s_tir=True` looks the \
     same. Set `tvm-version` to settle it."

    TooComplex "too-complex" Hint
    "The code is past a limit of the analyzer, so it is not checked."
}

impl Rule {
    pub fn from_code(code: &str) -> Option<Rule> {
        Rule::ALL.iter().copied().find(|rule| rule.code() == code)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub rule: Rule,
    pub range: TextRange,
    pub message: String,
    /// Other places that explain it.
    pub related: Vec<(TextRange, String)>,
}

impl Diagnostic {
    pub fn new(rule: Rule, range: TextRange, message: impl Into<String>) -> Diagnostic {
        Diagnostic { rule, range, message: message.into(), related: Vec::new() }
    }

    pub fn is_error(&self) -> bool {
        self.rule.severity() == Severity::Error
    }

    /// The same report with every range moved right.
    pub fn shifted(&self, offset: TextSize) -> Diagnostic {
        let related = self.related.iter().map(|(range, note)| (*range + offset, note.clone())).collect();
        Diagnostic { rule: self.rule, range: self.range + offset, message: self.message.clone(), related }
    }
}
