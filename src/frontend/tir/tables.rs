//! Looks up the names under `T.cuda`, `T.ptx` and the groups of tile primitives, as far as the file's version lets
//! their tables be trusted.

use smol_str::SmolStr;

use super::group_member;
use crate::diagnostic::Rule;
use crate::dialect::Tables;
use crate::frontend::args::{Arg, Args, Place};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Eval, Value};
use crate::ir::{PrimExpr, Why};
use crate::ops::parameters::{Parameter, ParameterKind};
use crate::ops::{cuda, ptx, tile};

/// Names of 0.25 and 0.26 that look like misspellings of today's.
const FORMER: &str = "cp_async exp2 no_complete shift";

/// Whether the names under this one are in a table.
pub fn has_table(name: &str) -> bool {
    name.split('.').next().is_some_and(|root| root == "cuda" || root == "ptx" || holds_primitives(root))
}

fn holds_primitives(name: &str) -> bool {
    tile::GROUPS.contains(&name) || name == "thread" || name == "warpgroup"
}

/// What may follow a name such as `cuda` or `ptx.ld`, as it is written after a dot.
pub fn backend_members(owner: &str) -> Vec<String> {
    if let Some(path) = owner.strip_prefix("ptx.") {
        return ptx::next_modifiers(path).into_iter().filter_map(ptx::escaped).collect();
    }
    if owner == "ptx" {
        return ptx::families().chain(ptx::MARKERS).filter_map(ptx::escaped).collect();
    }
    let mut names = cuda::names_under(owner);
    if holds_primitives(owner) {
        names.extend(tile::PRIMITIVES.iter().map(|primitive| primitive.name));
    }
    if owner == "tile" {
        names.extend(["cluster", "cta", "thread", "warp", "warpgroup", "wg"]);
    }
    names.into_iter().map(String::from).collect()
}

fn exists(name: &str) -> bool {
    if let Some(path) = name.strip_prefix("ptx.") {
        return ptx::MARKERS.contains(&path) || !ptx::candidates(path).is_empty();
    }
    let is_group = name == "ptx" || holds_primitives(name) || !cuda::names_under(name).is_empty();
    is_group || cuda::lookup(name).is_some() || tile::lookup(name).is_some()
}

fn default_value(text: &str) -> Value {
    match text {
        "None" => Value::None,
        "False" => Value::Bool(false),
        _ if let Ok(number) = text.parse() => Value::Int(number),
        _ if let Ok(number) = text.parse() => Value::Float(number),
        _ => Value::Str(text.trim_matches('\'').into()),
    }
}

impl Lowerer<'_> {
    /// The dotted name of `owner.word`.
    pub fn backend_member(&mut self, owner: &str, word: &str, at: Place) -> Eval<SmolStr> {
        let name = group_member(owner, word).ok_or(Why::Host)?;
        // In a class Python would mangle `__shfl_sync`, so kernels there write it with one underscore.
        if word.starts_with('_') {
            let doubled = cuda::lookup(&format!("{owner}._{word}"));
            return Ok(doubled.map_or(name, |member| member.intrinsic.name.into()));
        }
        if self.cx.dialect.tables == Tables::Absent || exists(&name) || !exists(owner) {
            return Ok(name);
        }
        let known = match owner.strip_prefix("ptx.") {
            // A string spells modifiers as PTX does.
            Some(path) if at.text() != word => ptx::next_modifiers(path).into_iter().map(String::from).collect(),
            _ => backend_members(owner),
        };
        let hint = self.suggest(word, known.iter().map(String::as_str));
        let is_misspelt = !hint.is_empty() && !FORMER.split(' ').any(|former| former == word);
        if self.cx.dialect.tables == Tables::Presumed && !is_misspelt {
            return Ok(name);
        }
        let fault = if owner.starts_with("ptx.") { "takes no modifier" } else { "has no member" };
        Err(self.report(Rule::UnknownMember, at, format!("`{owner}` {fault} `{word}`{hint}")))
    }

    /// Runs a check whose failure is a mistake only if the file is surely for the version of the tables.
    pub(super) fn checked_against_tables<T>(&mut self, check: impl FnOnce(&mut Self) -> Eval<T>) -> Eval<T> {
        self.maybe(self.cx.dialect.tables != Tables::Certain, check)
    }

    /// A call that has been read, or else the call as it is written.
    pub(super) fn built_or_carried(&mut self, call: Eval<PrimExpr>, name: &str, args: &Args) -> Eval<Value> {
        match call {
            Ok(call) => Ok(self.built(call, args.call)),
            Err(Why::Reported) => Err(Why::Reported),
            Err(_) => self.foreign_call(name, args),
        }
    }

    /// The arguments in the order of the parameters, with the defaults filled in. Other keywords are passed over.
    pub(super) fn bind_listed<'s>(&mut self, parameters: &[Parameter], args: &Args<'s>) -> Eval<Vec<Arg<'s>>> {
        let mut positional = args.positional().iter();
        let mut bound = Vec::new();
        for parameter in parameters {
            if parameter.kind == ParameterKind::Rest {
                bound.extend(positional.by_ref().cloned());
                continue;
            }
            // TVM prints even the keyword-only arguments by position, so they are read that way too.
            let named = args.keywords().iter().find(|arg| arg.keyword() == Some(parameter.name));
            let given = match (positional.next(), named) {
                (Some(_), Some(named)) => return Err(self.repeated(args, named)),
                (by_position, by_name) => by_position.or(by_name),
            };
            match (given, parameter.default) {
                (Some(Arg { value: Value::None, .. }) | None, Some(default)) => {
                    bound.push(Arg::new(default_value(default), args.call));
                }
                (Some(arg), _) => bound.push(arg.clone()),
                (None, None) => return Err(self.missing(args, parameter.name)),
            }
        }
        match positional.next() {
            Some(extra) => Err(self.too_many(args, extra, parameters.len())),
            None => Ok(bound),
        }
    }
}
