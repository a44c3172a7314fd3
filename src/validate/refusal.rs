//! Why a transformation does not go ahead.

use crate::ir::Origin;

/// The kind of a refusal. Users' scripts rely on the names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// The request is malformed, or asks for what is not implemented.
    Misuse,
    /// The program does not have the form that the transformation needs. TVM refuses most of these too.
    NotApplicable,
    ChangesResults,
    /// It keeps the results for some inputs only.
    DependsOnData,
    /// It may keep the results, but that cannot be shown.
    Unproved,
    /// It would move, change or delete code whose effects cannot be seen.
    UnknownCode,
    /// It would lose a comment or an annotation, or its result cannot be written in this file.
    LosesText,
}

impl Code {
    pub fn name(self) -> &'static str {
        match self {
            Code::Misuse => "misuse",
            Code::NotApplicable => "not-applicable",
            Code::ChangesResults => "changes-results",
            Code::DependsOnData => "depends-on-data",
            Code::Unproved => "unproved",
            Code::UnknownCode => "unknown-code",
            Code::LosesText => "loses-text",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: Code,
    /// One sentence.
    pub message: String,
    /// The place in the program that it is about.
    pub origin: Origin,
    /// What the user would have to vouch for to take the step anyway, as a clause that follows "assuming that".
    pub assumption: Option<String>,
}

impl Refusal {
    pub fn new(code: Code, origin: Origin, message: impl Into<String>) -> Refusal {
        Refusal { code, message: message.into(), origin, assumption: None }
    }

    pub fn not_applicable(origin: Origin, message: impl Into<String>) -> Refusal {
        Refusal::new(Code::NotApplicable, origin, message)
    }

    pub fn misuse(message: impl Into<String>) -> Refusal {
        Refusal::new(Code::Misuse, Origin::none(), message)
    }
}
