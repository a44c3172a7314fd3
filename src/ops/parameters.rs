//! The parameters of a member of `T`, for the tables that write them as Python does: `"x, *, width=32"`.

pub struct Parameter {
    pub name: &'static str,
    /// The text of its default.
    pub default: Option<&'static str>,
    pub kind: ParameterKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ParameterKind {
    Plain,
    /// It takes all further positional arguments.
    Rest,
    KeywordOnly,
}

pub fn parse(list: &'static str) -> Vec<Parameter> {
    let mut parameters = Vec::new();
    let mut kind = ParameterKind::Plain;
    for text in list.split_terminator(", ") {
        match (text.strip_prefix('*'), text.split_once('=')) {
            (Some(""), _) => {}
            (Some(name), _) => parameters.push(Parameter { name, default: None, kind: ParameterKind::Rest }),
            (None, Some((name, default))) => parameters.push(Parameter { name, default: Some(default), kind }),
            (None, None) => parameters.push(Parameter { name: text, default: None, kind }),
        }
        if text.starts_with('*') {
            kind = ParameterKind::KeywordOnly;
        }
    }
    parameters
}
