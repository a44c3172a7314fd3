//! The syntax of one logical line. Nodes hold token positions and no text, so lines of one shape share them.

use std::sync::Arc;

/// The index of a token in its line.
pub type TokenId = u32;

/// A run of tokens, both ends included.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub first: TokenId,
    pub last: TokenId,
}

impl Span {
    pub fn of(token: TokenId) -> Span {
        Span { first: token, last: token }
    }
}

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum ExprKind {
    Name,
    Number,
    /// One string, or several side by side.
    Str,
    None,
    Bool(bool),
    /// The attribute's name is the last token.
    Attribute(Box<Expr>),
    Call(Box<Expr>, Box<[Argument]>),
    /// Several indices form a tuple, as in Python.
    Subscript(Box<Expr>, Box<Expr>),
    Slice(Box<[Option<Expr>; 3]>),
    Tuple(Box<[Expr]>),
    List(Box<[Expr]>),
    Set(Box<[Expr]>),
    /// An entry without a key is `**value`.
    Dict(Box<[(Option<Expr>, Expr)]>),
    Parenthesized(Box<Expr>),
    Starred(Box<Expr>),
    Unary(UnaryOp, Box<Expr>),
    Binary(BinaryOp, Box<[Expr; 2]>),
    /// Two or more comparisons in a row, such as `0 < i < n`.
    Chain(Box<Expr>, Box<[(BinaryOp, Expr)]>),
    /// Value, condition, alternative.
    Conditional(Box<[Expr; 3]>),
    Lambda(Box<[Parameter]>, Box<Expr>),
    Comprehension(Box<Comprehension>),
    /// `name := value`. The name is the first token.
    Named(Box<Expr>),
    Yield(Option<Box<Expr>>),
    YieldFrom(Box<Expr>),
    /// Valid Python that nothing here evaluates.
    Other,
}

#[derive(Debug)]
pub struct Argument {
    pub kind: ArgumentKind,
    pub value: Expr,
}

#[derive(Clone, Copy, Debug)]
pub enum ArgumentKind {
    Positional,
    Keyword(TokenId),
    /// `**value`
    Keywords,
}

#[derive(Debug)]
pub struct Comprehension {
    pub kind: ComprehensionKind,
    /// Set for a dict comprehension.
    pub key: Option<Expr>,
    pub element: Expr,
    pub clauses: Box<[Clause]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ComprehensionKind {
    List,
    Set,
    Dict,
    Generator,
}

#[derive(Debug)]
pub enum Clause {
    For { target: Expr, iterable: Expr },
    If(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Minus,
    Plus,
    Invert,
    Not,
}

impl UnaryOp {
    pub fn symbol(self) -> &'static str {
        match self {
            UnaryOp::Minus => "-",
            UnaryOp::Plus => "+",
            UnaryOp::Invert => "~",
            UnaryOp::Not => "not ",
        }
    }

    /// On the scale of [`BinaryOp::precedence`].
    pub fn precedence(self) -> u8 {
        if self == UnaryOp::Not { 4 } else { 12 }
    }
}

macro_rules! binary_operators {
    ($($name:ident $symbol:literal $precedence:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum BinaryOp { $($name),* }

        impl BinaryOp {
            pub fn symbol(self) -> &'static str {
                match self { $(BinaryOp::$name => $symbol),* }
            }

            pub fn from_symbol(symbol: &str) -> Option<BinaryOp> {
                match symbol { $($symbol => Some(BinaryOp::$name),)* _ => None }
            }

            /// Higher binds tighter.
            pub fn precedence(self) -> u8 {
                match self { $(BinaryOp::$name => $precedence),* }
            }
        }
    };
}

binary_operators! {
    Or "or" 2  And "and" 3
    Lt "<" 5  Le "<=" 5  Gt ">" 5  Ge ">=" 5  Eq "==" 5  Ne "!=" 5  In "in" 5  NotIn "not in" 5  Is "is" 5  IsNot "is not" 5
    BitOr "|" 6  BitXor "^" 7  BitAnd "&" 8  ShiftLeft "<<" 9  ShiftRight ">>" 9
    Add "+" 10  Sub "-" 10  Mul "*" 11  MatMul "@" 11  Div "/" 11  FloorDiv "//" 11  Mod "%" 11  Pow "**" 13
}

impl BinaryOp {
    pub fn is_comparison(self) -> bool {
        self.precedence() == BinaryOp::Lt.precedence()
    }
}

impl Expr {
    /// The expression inside any parentheses.
    pub fn bare(&self) -> &Expr {
        match &self.kind {
            ExprKind::Parenthesized(inner) => inner.bare(),
            _ => self,
        }
    }

    /// Calls `found` on each expression directly inside it.
    pub fn for_each_child<'e>(&'e self, found: &mut impl FnMut(&'e Expr)) {
        use ExprKind::*;
        match &self.kind {
            Name | Number | Str | None | Bool(_) | Other => {}
            Attribute(inner) | Parenthesized(inner) | Starred(inner) | Unary(_, inner) | Lambda(_, inner) => {
                found(inner)
            }
            Named(inner) | YieldFrom(inner) => found(inner),
            Yield(inner) => inner.iter().for_each(|inner| found(inner)),
            Call(callee, arguments) => {
                [&**callee].into_iter().chain(arguments.iter().map(|argument| &argument.value)).for_each(found)
            }
            Subscript(base, index) => [&**base, index].into_iter().for_each(found),
            Slice(bounds) => bounds.iter().flatten().for_each(found),
            Tuple(items) | List(items) | Set(items) => items.iter().for_each(found),
            Dict(entries) => entries.iter().flat_map(|(key, value)| key.iter().chain([value])).for_each(found),
            Binary(_, operands) => operands.iter().for_each(found),
            Chain(first, links) => [&**first].into_iter().chain(links.iter().map(|(_, link)| link)).for_each(found),
            Conditional(parts) => parts.iter().for_each(found),
            Comprehension(parts) => {
                let clauses =
                    parts.clauses.iter().map(|(Clause::For { iterable: inner, .. } | Clause::If(inner))| inner);
                parts.key.iter().chain([&parts.element]).chain(clauses).for_each(found);
            }
        }
    }

    /// The name at the start of a chain of attributes, subscripts and calls.
    pub fn root(&self) -> Option<TokenId> {
        match &self.kind {
            ExprKind::Name => Some(self.span.first),
            ExprKind::Attribute(base)
            | ExprKind::Subscript(base, _)
            | ExprKind::Call(base, _)
            | ExprKind::Parenthesized(base) => base.root(),
            _ => None,
        }
    }

    /// Calls `found` on each name that assigning to this target binds.
    pub fn bound_names(&self, found: &mut impl FnMut(TokenId)) {
        match &self.kind {
            ExprKind::Name => found(self.span.first),
            ExprKind::Tuple(items) | ExprKind::List(items) => items.iter().for_each(|item| item.bound_names(found)),
            ExprKind::Parenthesized(inner) | ExprKind::Starred(inner) => inner.bound_names(found),
            _ => {}
        }
    }
}

#[derive(Debug)]
pub struct Parameter {
    /// Absent for a bare `*` or `/`.
    pub name: Option<TokenId>,
    /// 1 for `*args`, 2 for `**kwargs`.
    pub stars: u8,
    pub annotation: Option<Expr>,
    pub default: Option<Expr>,
}

/// What one logical line says: a header, simple statements, or both as in `if a: b; c`.
#[derive(Debug, Default)]
pub struct Syntax {
    pub header: Option<Header>,
    pub statements: Box<[Statement]>,
}

#[derive(Debug)]
pub enum Header {
    Decorator(Expr),
    Def(Def),
    Class {
        name: TokenId,
        bases: Box<[Argument]>,
    },
    For {
        target: Expr,
        iterable: Expr,
    },
    While(Expr),
    If(Expr),
    Elif(Expr),
    Else,
    With(Box<[WithItem]>),
    Try,
    Except {
        /// Absent if it catches everything.
        classes: Option<Expr>,
        name: Option<TokenId>,
    },
    Finally,
    Match(Expr),
    Case {
        /// Read as the expression that is spelt the same.
        pattern: Expr,
        guard: Option<Expr>,
    },
    /// `except*`, a pattern with `as`, and the `async` forms.
    Other,
}

#[derive(Debug)]
pub struct Def {
    pub name: TokenId,
    pub type_parameters: Box<[TokenId]>,
    pub parameters: Box<[Piece<Parameter>]>,
    pub returns: Option<Piece<Expr>>,
}

/// A part of a line that was parsed by itself, since signatures are long and their parts repeat.
#[derive(Debug)]
pub struct Piece<T> {
    /// Its tokens in the line. Spans inside it count from the first of these.
    pub span: Span,
    /// Absent if this part is not valid.
    pub syntax: Option<Arc<T>>,
}

#[derive(Debug)]
pub struct WithItem {
    pub context: Expr,
    pub target: Option<Expr>,
}

#[derive(Debug)]
pub struct Statement {
    pub kind: StatementKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum StatementKind {
    Expr(Expr),
    Assign {
        targets: Box<[Expr]>,
        value: Expr,
    },
    Annotated {
        target: Expr,
        annotation: Expr,
        value: Option<Expr>,
    },
    Augmented {
        target: Expr,
        operator: BinaryOp,
        value: Expr,
    },
    Return(Option<Expr>),
    Assert {
        test: Expr,
        message: Option<Expr>,
    },
    Import(Box<[Import]>),
    /// `global` or `nonlocal`.
    Global(Box<[TokenId]>),
    Raise(Option<Expr>),
    Delete(Expr),
    Pass,
    Break,
    Continue,
    Other,
}

impl StatementKind {
    /// Calls `found` on each of its expressions, with whether that is assigned to.
    pub fn for_each_expr<'e>(&'e self, found: &mut impl FnMut(&'e Expr, bool)) {
        use StatementKind::*;
        let (targets, values): (&[_], [Option<&_>; 2]) = match self {
            Expr(value) => (&[], [Some(value), None]),
            Assign { targets, value } => (targets, [Some(value), None]),
            Annotated { target, annotation, value } => {
                (std::slice::from_ref(target), [Some(annotation), value.as_ref()])
            }
            Augmented { target, value, .. } => (std::slice::from_ref(target), [Some(value), None]),
            Return(value) | Raise(value) => (&[], [value.as_ref(), None]),
            Delete(target) => (std::slice::from_ref(target), [None, None]),
            Assert { test, message } => (&[], [Some(test), message.as_ref()]),
            _ => (&[], [None, None]),
        };
        targets.iter().for_each(|target| found(target, true));
        values.into_iter().flatten().for_each(|value| found(value, false));
    }
}

/// `import name as alias`, or `from module import name as alias`.
#[derive(Debug)]
pub struct Import {
    pub module: Option<Span>,
    /// Absent for `*`.
    pub name: Option<Span>,
    pub alias: Option<TokenId>,
}
