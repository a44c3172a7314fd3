//! What may be typed at the cursor, in the file's dialect.

use super::cursor::{Call, Cursor};
use super::signature::Signature;
use crate::dialect::{Dialect, Tables};
use crate::frontend::{Env, Mode, Namespace, Value, backend_members, group_member};
use crate::print;
use crate::text::{TextEdit, TextRange, TextSize};
use crate::workspace::Analysis;

/// How many variables or functions are listed. A model has thousands, and typing on narrows them.
const MOST_NAMES: usize = 200;

const DTYPES: &str = "float32 float16 bfloat16 float64 int32 int64 int16 int8 uint8 uint16 uint32 uint64 bool \
    float8_e4m3fn float8_e5m2";
const SCOPES: &str = "global shared shared.dyn local warp wmma.matrix_a wmma.matrix_b wmma.accumulator";
const THREAD_TAGS: &str =
    "blockIdx.x blockIdx.y blockIdx.z threadIdx.x threadIdx.y threadIdx.z vthread.x vthread.y vthread.z";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Variable,
    Function,
    Namespace,
    Type,
    Keyword,
    /// The contents of a string.
    Word,
    Snippet,
}

pub struct Item {
    pub label: String,
    pub kind: Kind,
    pub detail: String,
    pub doc: &'static str,
    /// In the protocol's snippet syntax. The only text of the user's in it is an identifier.
    pub snippet: Option<String>,
}

pub struct Completions {
    /// What an item replaces.
    pub range: TextRange,
    /// The most relevant first.
    pub items: Vec<Item>,
    /// More typing may bring other items.
    pub is_partial: bool,
}

impl Item {
    fn new(label: impl Into<String>, kind: Kind) -> Item {
        Item { label: label.into(), kind, detail: String::new(), doc: "", snippet: None }
    }

    fn of_value(name: &str, value: &Value, dialect: Dialect) -> Item {
        let (kind, detail, doc) = match value {
            Value::Op(op) => (Kind::Function, Signature::of_op(name, op, dialect).label(), op.doc),
            Value::Builtin(_) | Value::Member(..) | Value::Closure(_) => (Kind::Function, String::new(), ""),
            Value::Namespace(_) | Value::Module => (Kind::Namespace, String::new(), ""),
            Value::DType(_) | Value::Type(_) => (Kind::Type, String::new(), ""),
            Value::Relax(value) => (Kind::Variable, print::ty(&value.ty(), dialect), ""),
            Value::Buffer(buffer) => (Kind::Variable, print::buffer_type(buffer), ""),
            Value::Prim(value) if !value.dtype().is_unknown() => (Kind::Variable, value.dtype().to_string(), ""),
            _ => (Kind::Variable, String::new(), ""),
        };
        Item { detail, doc, ..Item::new(name, kind) }
    }

    fn snippet(label: &str, doc: &'static str, text: String) -> Item {
        Item { doc, snippet: Some(text), ..Item::new(label, Kind::Snippet) }
    }
}

pub fn completions(analysis: &Analysis, offset: TextSize) -> Option<Completions> {
    let document = &analysis.document;
    analysis.outline.sites.first()?;
    if !document.slice(document.line_at(offset)).trim().is_empty() {
        return in_line(analysis, offset).or_else(|| between_definitions(analysis, offset));
    }
    // A blank line belongs to no scope until something stands on it.
    let typed =
        analysis.followed_by(document.edited(&[TextEdit { range: TextRange::empty(offset), text: "_".into() }]).ok()?);
    in_line(&typed, offset).or_else(|| between_definitions(analysis, offset))
}

/// The kernel snippet, for a word that starts a line at the top level.
fn between_definitions(analysis: &Analysis, offset: TextSize) -> Option<Completions> {
    let range = TextRange::new(analysis.document.line_at(offset).start(), offset);
    let sites = &analysis.outline.sites;
    let nearest = sites.iter().rfind(|site| site.range.start() <= offset).or(sites.first())?;
    let is_start = "kernel".starts_with(&*analysis.document.slice(range));
    let kernel = kernel_snippet(analysis.outline.env(nearest), analysis.dialect).filter(|_| is_start)?;
    Some(Completions { range, items: vec![kernel], is_partial: false })
}

fn in_line(analysis: &Analysis, offset: TextSize) -> Option<Completions> {
    let cursor = Cursor::at(analysis, offset)?;
    let typed = analysis.document.slice(cursor.typed).to_lowercase();
    let mut is_partial = false;
    let mut narrowed = |names: &mut dyn Iterator<Item = (&str, Option<&Value>)>| {
        let mut names: Vec<_> = names.collect();
        if names.len() > MOST_NAMES {
            is_partial = true;
            let (mut first, rest): (Vec<_>, Vec<_>) =
                names.into_iter().partition(|(name, _)| name.to_lowercase().starts_with(&typed));
            first.extend(rest.into_iter().filter(|(name, _)| name.to_lowercase().contains(&typed)));
            names = first;
        }
        let item = |(name, value): (&str, Option<&Value>)| {
            value.map_or_else(|| Item::new(name, Kind::Function), |value| Item::of_value(name, value, analysis.dialect))
        };
        names.into_iter().take(MOST_NAMES).map(item).collect::<Vec<_>>()
    };
    let items = match cursor.previous() {
        _ if cursor.in_string => words(&cursor)?.split(' ').map(|word| Item::new(word, Kind::Word)).collect(),
        _ if typed.starts_with(|first: char| first.is_ascii_digit()) => return None,
        "def" | "class" | "for" | "as" => return None,
        "." => match cursor.path(cursor.token.checked_sub(2)?)?.0 {
            Value::Namespace(namespace) => members(namespace, analysis.dialect),
            Value::Member(_, owner) if analysis.dialect.tables != Tables::Absent => {
                let item = |word: String| Item {
                    doc: super::backends::doc(&group_member(&owner, &word).unwrap_or_default()),
                    ..Item::new(word, Kind::Function)
                };
                backend_members(&owner).into_iter().map(item).collect()
            }
            Value::Module => {
                let functions =
                    analysis.definitions[cursor.site].members.iter().filter_map(|member| member.unit.definition());
                narrowed(&mut functions.map(|function| (&**function.name(), None)))
            }
            _ => return None,
        },
        previous => {
            let call = cursor.call().filter(|call| call.is_direct && matches!(previous, "(" | ","));
            let mut items = narrowed(&mut cursor.locals.iter().rev().map(|(name, value)| (name.as_str(), Some(value))));
            items.extend(call.and_then(|call| keywords(&cursor, &call)).into_iter().flatten());
            items.extend(snippet(&cursor).filter(|_| cursor.token == 0));
            items
        }
    };
    Some(Completions { range: cursor.typed, items, is_partial })
}

fn members(namespace: Namespace, dialect: Dialect) -> Vec<Item> {
    let is_current = |name: &&str| match namespace {
        Namespace::TIR => dialect.tir_member(name) == *name && dialect.successor(name).is_none(),
        _ => dialect.relax_word(name) == *name,
    };
    let mut names: Vec<_> = namespace.names().filter(is_current).collect();
    names.sort_unstable();
    names.into_iter().filter_map(|name| Some(Item::of_value(name, &namespace.member(name)?, dialect))).collect()
}

/// The parameters that have no argument yet.
fn keywords(cursor: &Cursor, call: &Call) -> Option<Vec<Item>> {
    let parameters = Signature::of_call(cursor, call)?.parameters;
    let by_position = parameters.iter().take_while(|parameter| parameter.keyword.is_some()).count();
    let given = call.position.saturating_sub(call.earlier_keywords.len()).min(by_position);
    let item = |parameter: super::signature::Parameter| {
        let keyword = parameter.keyword.filter(|keyword| !call.earlier_keywords.contains(&keyword.as_str()))?;
        Some(Item { detail: parameter.label, ..Item::new(keyword + "=", Kind::Keyword) })
    };
    Some(parameters.into_iter().skip(given).filter_map(item).collect())
}

/// The usual values of the string argument at the cursor.
fn words(cursor: &Cursor) -> Option<&'static str> {
    let call = cursor.call().filter(|call| call.is_direct)?;
    let by_position = || {
        let mut signature = Signature::of_call(cursor, &call)?;
        signature.parameters.swap_remove(signature.active(&call)?).keyword
    };
    let parameter = call.keyword.map(String::from).or_else(by_position).unwrap_or_default();
    match call.callee.rsplit('.').next()? {
        _ if parameter.ends_with("dtype") => Some(DTYPES),
        _ if parameter.ends_with("scope") => Some(SCOPES),
        "thread_binding" | "launch_thread" | "env_thread" => Some(THREAD_TAGS),
        _ => None,
    }
}

/// The shortest name that a namespace goes by.
fn alias(env: Env<'_>, namespace: Namespace) -> Option<&str> {
    let is_alias = |name: &&str| matches!(env.get(name), Some(Value::Namespace(found)) if found == namespace);
    env.names().map(|name| name.as_str()).filter(is_alias).min_by_key(|name| (name.len(), *name))
}

fn kernel_snippet(env: Env, dialect: Dialect) -> Option<Item> {
    let (tir, block) = (alias(env, Namespace::TIR)?, dialect.tir_member("block"));
    let options = if dialect.flagged { "(s_tir=True)" } else { "" };
    let buffer = |size, dtype| format!("{tir}.Buffer(({size},), \"{dtype}\")");
    let text = format!(
        "@{tir}.prim_func{options}\ndef ${{1:kernel}}(A: {}, B: {}):\n\tfor i in range($2):\n\t\twith {tir}.{block}(\"B\"):\n\
         \t\t\tvi = {tir}.axis.remap(\"S\", [i])\n\t\t\tB[vi] = ${{0:A[vi]}}",
        buffer("${2:128}", "${3:float32}"),
        buffer("$2", "$3"),
    );
    Some(Item::snippet("kernel", "A kernel with one loop and one block.", text))
}

/// What may start a statement here.
fn snippet(cursor: &Cursor) -> Option<Item> {
    let (env, dialect) = (cursor.env(), cursor.analysis.dialect);
    match cursor.mode {
        Mode::Host => kernel_snippet(env, dialect),
        Mode::Tir => {
            let (tir, block) = (alias(env, Namespace::TIR)?, dialect.tir_member("block"));
            let text = format!(
                "with {tir}.{block}(\"${{1:name}}\"):\n\t${{2:vi}} = {tir}.axis.remap(\"${{3:S}}\", [${{4:i}}])\n\t$0"
            );
            Some(Item::snippet(block, "A block with its axes.", text))
        }
        Mode::Relax => {
            let relax = alias(env, Namespace::RELAX)?;
            let text = format!("with {relax}.dataflow():\n\t${{1:out}} = $0\n\t{relax}.output($1)");
            Some(Item::snippet("dataflow", "A dataflow block with its output.", text))
        }
    }
}
