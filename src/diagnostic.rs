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

    FailedAssertion "failed-assertion" Warning
    "A test of this file fails. Its statements were followed with the passes and schedule primitives of this tool; \
     the place is the first difference in the expected program."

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
