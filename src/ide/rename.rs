//! Renames a variable or a module's function, or says why that is not safe.
//!
//! Every mention of the name must be one that lowering has explained. The edited text is then lowered again: the
//! new name must have exactly the old one's occurrences, with no new report and the same IR.

use rustc_hash::FxHashSet;

use super::mentions::{Kind, line_at, mentions};
use super::references::{Symbol, trace_name};
use crate::frontend::Value;
use crate::frontend::trace::{Referent, Trace};
use crate::ir::equal;
use crate::syntax::{Suite, is_keyword};
use crate::text::{TextEdit, TextRange, TextSize, is_word};
use crate::workspace::{Analysis, Purpose, member_statements};

/// Why a rename is refused.
pub type Refusal = String;

/// Refuses a name that stands somewhere in `code` where no trace tells what it means.
fn check_explained<'t>(
    analysis: &Analysis,
    code: Suite,
    name: &str,
    traces: impl IntoIterator<Item = &'t Trace>,
    kinds: &[Kind],
) -> Result<(), Refusal> {
    let explained: FxHashSet<_> =
        traces.into_iter().flat_map(|trace| &trace.occurrences).map(|occurrence| occurrence.range).collect();
    let mut unexplained = mentions(code, name).into_iter().filter(|mention| !explained.contains(&mention.range));
    unexplained.find(|mention| kinds.contains(&mention.kind)).map_or(Ok(()), |mention| {
        let place = if mention.kind == Kind::Quoted { "a string" } else { "code that the analyzer does not follow" };
        Err(format!("`{name}` also stands in {place}, on {}", analysis.describe_line(mention.range.start())))
    })
}

fn check_macros(symbol: &Symbol, trace: &Trace) -> Result<(), Refusal> {
    match trace.read_by_macros.iter().any(|referent| symbol.referents.contains(referent)) {
        true => Err(format!("a macro uses `{}` without being given it", symbol.name)),
        false => Ok(()),
    }
}

/// The mentions that may be of a variable. Attributes such as `tir_var_upper_bound` name sizes in strings.
fn variable_kinds(analysis: &Analysis, symbol: &Symbol) -> &'static [Kind] {
    match analysis.probe(symbol.range.start()) {
        Some((probed, _)) if matches!(probed.value, Value::Prim(_)) => &[Kind::Bare, Kind::InCode, Kind::Quoted],
        _ => &[Kind::Bare, Kind::InCode],
    }
}

/// Refuses a symbol that may have uses which a rename would miss, whatever the new name.
pub fn prepare(analysis: &Analysis, symbol: &Symbol) -> Result<(), Refusal> {
    let (name, site) = (&symbol.name, &analysis.outline.sites[symbol.site]);
    check_macros(symbol, &symbol.trace)?;
    if symbol.definition(analysis).is_none() {
        return Err(format!("`{name}` is not defined in this text"));
    }
    if !symbol.is_function() {
        let code = member_statements(site).swap_remove(symbol.member);
        return check_explained(analysis, code, name, [&symbol.trace], variable_kinds(analysis, symbol));
    }
    let others = symbol.other_traces(analysis);
    others.iter().try_for_each(|trace| check_macros(symbol, trace))?;
    let kinds = [Kind::Bare, Kind::Attribute, Kind::Quoted];
    check_explained(analysis, site.suite(), name, others.iter().chain([&symbol.trace]), &kinds)?;
    let outside = mentions(analysis.document.tree().top(), name).into_iter().find(|mention| {
        let in_definition = analysis.outline.sites.iter().any(|site| site.range.contains_range(mention.range));
        let is_namespace =
            || matches!(analysis.outline.env(site).get(mention.root), Some(Value::Namespace(_) | Value::Path(_)));
        match mention.kind {
            _ if site.range.contains_range(mention.range) => false,
            Kind::Attribute => mention.owner == site.name() || !in_definition && !is_namespace(),
            Kind::Quoted => !in_definition,
            _ => false,
        }
    });
    outside.map_or(Ok(()), |mention| {
        Err(format!("Python code may refer to `{name}` on {}", analysis.describe_line(mention.range.start())))
    })
}

/// Refuses a new name whose present uses in the function would, or might, come to mean the variable.
fn check_free(analysis: &Analysis, symbol: &Symbol, new: &str) -> Result<(), Refusal> {
    let code = member_statements(&analysis.outline.sites[symbol.site]).swap_remove(symbol.member);
    let trace = trace_name(analysis, symbol.site, symbol.member, &code, new);
    check_explained(analysis, code.clone(), new, [&trace], variable_kinds(analysis, symbol))?;
    let binding = symbol.definition(analysis);
    let line = binding.and_then(|binding| line_at(code, binding.start())).map(|placed| placed.line_range());
    for other in &trace.occurrences {
        let place = || analysis.describe_line(other.range.start());
        // Python makes a name local to the whole function, even above its binding.
        if other.referent == Referent::Host {
            return Err(format!("it would hide the Python name `{new}` that {} uses", place()));
        }
        if other.is_write
            && other.referent != Referent::Function
            && line.is_some_and(|line| line.contains_range(other.range))
        {
            return Err(format!("{} already binds `{new}`", place()));
        }
    }
    Ok(())
}

fn verify(analysis: &Analysis, symbol: &Symbol, new: &str, edits: &[TextEdit]) -> Result<(), Refusal> {
    let document = analysis.document.edited(edits).map_err(|why| why.to_string())?;
    // From scratch, so that the two versions share no variable.
    let after = Analysis::new(document, analysis.settings.clone(), Purpose::Batch, None);
    let (old_length, new_length) = (TextSize::of(&symbol.name), TextSize::of(new));
    let moved = |(edit, index): (&TextEdit, u32)| {
        let shift = |length: TextSize| TextSize::new(u32::from(length) * index);
        TextRange::at(edit.range.start() - shift(old_length) + shift(new_length), new_length)
    };
    let expected: Vec<TextRange> = edits.iter().zip(0..).map(moved).collect();
    let renamed = expected.first().and_then(|first| Symbol::at(&after, first.start()));
    let is_same_symbol =
        |renamed: &Symbol| renamed.occurrences(&after).iter().map(|found| found.range).eq(expected.iter().copied());
    let Some(renamed) = renamed.filter(is_same_symbol) else {
        return Err(format!("it would be confused with another `{new}`"));
    };
    check_macros(&renamed, &renamed.trace)?;
    let (old, new) = (&analysis.definitions[symbol.site], &after.definitions[renamed.site]);
    let mut known: Vec<_> = old.diagnostics().map(|diagnostic| diagnostic.rule).collect();
    for diagnostic in new.diagnostics() {
        let position = known.iter().position(|rule| *rule == diagnostic.rule);
        known.swap_remove(position.ok_or_else(|| format!("it would cause a problem: {}", diagnostic.message))?);
    }
    // The IR holds the names of functions, and the text of code that is not modelled, so those must differ.
    let is_in_ir = symbol.is_function()
        || symbol.trace.opaque.iter().any(|code| {
            let next = edits.partition_point(|edit| edit.range.start() < code.start());
            edits.get(next).is_some_and(|edit| code.contains_range(edit.range))
        });
    let [old, new] =
        [old, new].map(|lowered| lowered.members.get(symbol.member).and_then(|member| member.unit.definition()));
    let options = equal::Options { map_free_vars: true, ..equal::Options::default() };
    match old.zip(new) {
        _ if is_in_ir => Ok(()),
        Some((old, new)) if equal::compare(old, new, options).is_ok() => Ok(()),
        _ => Err("it would change what the function does".into()),
    }
}

/// Refuses what cannot be the name of a variable.
pub fn check_name(name: &str) -> Result<(), Refusal> {
    let starts_well = name.starts_with(|first| first == '_' || unicode_ident::is_xid_start(first));
    if !starts_well || !name.chars().all(is_word) || is_keyword(name) {
        return Err(format!("`{}` is not a Python name", name.escape_debug()));
    }
    if name.starts_with("__") {
        return Err("Python gives names that start with two underscores a meaning of their own".into());
    }
    Ok(())
}

/// The edits, in the order of the text.
pub fn rename(analysis: &Analysis, symbol: &Symbol, new: &str) -> Result<Vec<TextEdit>, Refusal> {
    if new == symbol.name {
        return Ok(Vec::new());
    }
    check_name(new)?;
    prepare(analysis, symbol)?;
    let edit = |range| TextEdit { range, text: new.into() };
    let edits: Vec<_> = symbol.occurrences(analysis).iter().map(|occurrence| edit(occurrence.range)).collect();
    let lowered = &analysis.definitions[symbol.site];
    if !symbol.is_function() {
        check_free(analysis, symbol, new)?;
    } else if lowered.member_named(new).is_some() {
        return Err(format!("`{}` already has a function `{new}`", lowered.name));
    } else if analysis.env(symbol.site).get(new).is_some() {
        // Python evaluates later decorators and annotations in the scope of the class.
        let groups = member_statements(&analysis.outline.sites[symbol.site]);
        let in_header = |group: &Suite| {
            let headers = group.clone().map(|placed| placed.line_range()).reduce(TextRange::cover).unwrap_or_default();
            mentions(group.clone(), new)
                .iter()
                .any(|found| found.kind == Kind::Bare && headers.contains_range(found.range))
        };
        if groups.iter().any(in_header) {
            return Err(format!("it would hide the Python name `{new}` from the module's signatures"));
        }
    }
    verify(analysis, symbol, new, &edits)?;
    Ok(edits)
}
