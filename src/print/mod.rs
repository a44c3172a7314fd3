//! IR to text, by way of a tree of Python forms that the edit engine can compare and merge.

mod backend;
mod buffer;
mod constant;
mod doc;
mod module;
mod names;
mod prim;
mod relax;
pub mod relay;
mod render;
mod scope;
mod tile_layout;
mod tir;
mod types;
mod underline;

pub use doc::{Doc, Form, Row};
pub use names::Names;
pub use render::{Splice, render, render_with};
use smol_str::SmolStr;
pub use underline::{deepest_mark, excerpt, mismatch, underlined};

use crate::dialect::Dialect;
use crate::ir::DType;
use crate::ir::tir::Range;
use crate::ir::{Buffer, Module, PrimExpr, Type, Var};
use crate::ops::{Message, Part};

/// How the text is to be spelt.
#[derive(Clone, Debug)]
pub struct Style {
    pub dialect: Dialect,
    /// The names that `T`, `R` and `I` go by.
    pub tir: SmolStr,
    pub relax: SmolStr,
    pub ir: SmolStr,
    /// Use `T.grid`, `T.axis.remap` and the implicit root block.
    pub sugar: bool,
    /// Follow the author: group statements as they were written, leave out what was left out, and keep names.
    /// Otherwise print as TVM does.
    pub faithful: bool,
    /// The Python constants by which dtypes are written.
    pub dtype_names: Vec<(DType, SmolStr)>,
}

impl Style {
    pub fn canonical(dialect: Dialect) -> Style {
        Style {
            dialect,
            tir: "T".into(),
            relax: "R".into(),
            ir: "I".into(),
            sugar: true,
            faithful: false,
            dtype_names: Vec::new(),
        }
    }
}

pub struct Printer<'a> {
    style: &'a Style,
    names: &'a mut Names,
    /// What the functions of the module are attributes of: `cls`, or the class.
    pub module: SmolStr,
    /// Quote even the sizes that are `TypeVar`s, which may not be in scope where a function has moved to.
    pub quotes_type_vars: bool,
    /// Set while printing Relax, where integers are bare whatever their width.
    in_relax: bool,
    /// Set while printing a signature: the sizes that must be quoted in it.
    quoted: Option<Vec<Var>>,
    /// Declarations that the current function needs first.
    prelude: Vec<Row>,
    /// The declarations of the variables that a `T.Let` of the current statement binds.
    lets: Vec<Row>,
    /// The sizes that are declared above the module.
    type_vars: Vec<SmolStr>,
    /// The strings that are printed as entries of `metadata`.
    tabled_strings: Vec<SmolStr>,
    relax: relax::State,
    /// The sizes of the current kernel's signature that are `TypeVar`s.
    generic: Vec<Var>,
    /// Its parameters whose free offset is a `TypeVar` too, with that name.
    generic_offsets: Vec<(Buffer, Doc)>,
    /// Set while printing a TIRx function, where a buffer of one element reads as a scalar.
    in_tirx: bool,
    /// The thread variables that the current function launches more than once.
    shared_threads: Vec<Var>,
    /// The loops around the current statement.
    loops: Vec<(Var, Range)>,
    marks: underline::Marks,
}

impl<'a> Printer<'a> {
    pub fn new(style: &'a Style, names: &'a mut Names) -> Printer<'a> {
        Printer {
            style,
            names,
            module: "Module".into(),
            quotes_type_vars: false,
            in_relax: false,
            quoted: None,
            prelude: Vec::new(),
            lets: Vec::new(),
            type_vars: Vec::new(),
            tabled_strings: Vec::new(),
            relax: relax::State::default(),
            generic: Vec::new(),
            generic_offsets: Vec::new(),
            in_tirx: false,
            shared_threads: Vec::new(),
            loops: Vec::new(),
            marks: Default::default(),
        }
    }

    fn t(&self, member: &str) -> Doc {
        Doc::atom(format!("{}.{}", self.style.tir, self.style.dialect.tir_member(member)))
    }

    fn r(&self, member: &str) -> Doc {
        Doc::atom(format!("{}.{}", self.style.relax, self.style.dialect.relax_word(member)))
    }
}

/// A module, or a lone function, as TVM's `.script()` prints it.
pub fn script(module: &Module, style: &Style) -> String {
    Printer::new(style, &mut Names::default()).script(module)
}

/// Prints a fragment for a message or a hover, with every name as written.
fn fragment(dialect: Dialect, print: impl FnOnce(&mut Printer) -> Doc) -> String {
    fragment_in(&Style { faithful: true, ..Style::canonical(dialect) }, print)
}

fn fragment_in(style: &Style, print: impl FnOnce(&mut Printer) -> Doc) -> String {
    let mut names = Names::default();
    let mut printer = Printer::new(style, &mut names);
    printer.in_relax = true;
    render(&print(&mut printer))
}

pub fn ty(ty: &Type, dialect: Dialect) -> String {
    fragment(dialect, |printer| printer.ty(ty))
}

pub fn ty_in(ty: &Type, style: &Style) -> String {
    fragment_in(style, |printer| printer.ty(ty))
}

pub fn prim(expr: &PrimExpr) -> String {
    fragment(Dialect::default(), |printer| printer.prim(expr))
}

pub fn buffer_type(buffer: &Buffer) -> String {
    fragment(Dialect::default(), |printer| printer.buffer_annotation(buffer, &mut Vec::new(), &mut Vec::new()))
}

/// The text of a type rule's message, with the IR in it spelt out.
pub fn message(message: &Message, dialect: Dialect) -> String {
    filled(message, |part| match part {
        Part::Sizes(dims) => fragment(dialect, |printer| Doc::new(Form::Tuple, printer.sizes(dims))),
        Part::Type(part) => ty(part, dialect),
        Part::Size(size) => prim(size),
    })
}

fn filled(message: &Message, spell: impl FnMut(&Part) -> String) -> String {
    let mut parts = message.parts.iter().map(spell);
    message.text.split("{}").flat_map(|piece| [piece.to_string(), parts.next().unwrap_or_default()]).collect()
}
