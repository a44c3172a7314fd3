//! Runs a pass on Relay text, and writes its effect in Relay.
//!
//! These passes only drop bindings and put a constant or an earlier value in the place of a variable. So each body
//! gets a last call that takes all its variables, and what the pass makes of those operands says what each has become.

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value as Json, json};
use smol_str::SmolStr;

use super::{Declined, Step, line_end};
use crate::frontend::relay::{self, File, Name, Role, Term};
use crate::ir::invocation::Invocation;
use crate::ir::relax::{Binding, Block, Call, Constant, Expr, Form, Seq};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Module, Naming, Origin, Type, Var, equal};
use crate::passes::{self, Pass};
use crate::text::{TextEdit, TextRange, TextSize, apply_edits, range, size};
use crate::validate::{Code, Refusal};
use crate::{print, table};

/// It has an effect, so it stays, but it overwrites nothing.
const PROBE: &str = "print";

fn run(pass: &Pass, module: &Module) -> Result<Module, Declined> {
    let call = Invocation { name: pass.name.into(), positional: Vec::new(), keywords: Vec::new() };
    pass.run_gated(module, &call).map_err(|Refusal { code, message, origin, .. }| {
        Declined::new(code, message, origin.line.map(|_| origin.range))
    })
}

/// Calls `change` on each body, inner ones first.
fn each_body(module: &Module, change: impl FnMut(&Seq) -> Option<Seq>) -> Module {
    struct Bodies<F>(F);

    impl<F: FnMut(&Seq) -> Option<Seq>> Walker for Bodies<F> {
        fn seq(&mut self, seq: &Seq) -> Option<Seq> {
            let inner = seq.descend(self);
            self.0(inner.as_ref().unwrap_or(seq)).or(inner)
        }
    }

    module.with_functions(module.functions.rewritten(&mut Bodies(change)))
}

/// What the pass puts in the place of each variable that it replaces, by its name.
fn replacements(pass: &Pass, module: &Module) -> Result<FxHashMap<SmolStr, Expr>, Declined> {
    let probed = each_body(module, |seq| {
        let pairs =
            seq.bindings().flat_map(|binding| [Expr::Str(binding.var.name.clone()), Expr::Var(binding.var.clone())]);
        let value = Call::op(PROBE, [Expr::Str("".into())].into_iter().chain(pairs).collect(), Type::Any).into();
        let probe = Binding {
            var: Var::new("", Type::Any, Naming::Temporary),
            value,
            form: Form::Plain,
            origin: Origin::none(),
        };
        Some(Seq {
            blocks: [&seq.blocks[..], &[Block { bindings: vec![probe], ..Block::default() }]].concat(),
            ..seq.clone()
        })
    });
    let mut found = FxHashMap::default();
    each_body(&run(pass, &probed)?, |seq| {
        let mut aliases = FxHashMap::<&SmolStr, &Expr>::default();
        for binding in seq.bindings() {
            match &binding.value {
                Expr::Var(var) => {
                    aliases.insert(&binding.var.name, aliases.get(&var.name).copied().unwrap_or(&binding.value));
                }
                Expr::Call(call) if call.op_name() == Some(PROBE) => {
                    for [name, value] in call.args[1..].as_chunks().0 {
                        let (Expr::Str(name), value) =
                            (name, value.as_var().and_then(|var| aliases.get(&var.name).copied()).unwrap_or(value))
                        else {
                            continue;
                        };
                        found.extend(
                            value.as_var().is_none_or(|var| var.name != *name).then(|| (name.clone(), value.clone())),
                        );
                    }
                }
                _ => {}
            }
        }
        None
    });
    Ok(found)
}

struct Writer<'a> {
    text: &'a str,
    file: &'a File,
    edits: Vec<TextEdit>,
    /// The first name of each variable, and the expression that computes it.
    names: FxHashMap<&'a SmolStr, &'a Name>,
    terms: FxHashMap<&'a SmolStr, &'a Term>,
    /// The names that were given to expressions which had none.
    hoisted: FxHashMap<SmolStr, String>,
    /// Their statements, by the end and the length of each expression: the order in which they are computed.
    hoists: std::collections::BTreeMap<(TextSize, TextSize), TextEdit>,
    /// The definitions that new text refers to.
    mentioned: FxHashSet<TextRange>,
    metadata: Option<Json>,
}

/// The text after some passes.
pub fn run_steps(text: &str, steps: &[Step]) -> Result<String, Declined> {
    let misuse = |refusal| Declined::of(refusal, None);
    steps.iter().enumerate().try_fold(text.to_string(), |text, (index, step)| {
        let Step::Pass(call) = step else { return Err(misuse(Refusal::misuse("Relay has no loops to schedule"))) };
        call.bind([]).map_err(|why| misuse(Refusal::misuse(why)))?;
        let edits = edits(&text, &relay::lower(&text), passes::lookup_for_relay(&call.name).map_err(misuse)?);
        // Later steps see a text that the user does not have.
        Ok(apply_edits(
            &text,
            &edits.map_err(|declined| Declined { range: declined.range.filter(|_| index == 0), ..declined })?,
        ))
    })
}

pub fn edits(text: &str, file: &File, pass: &Pass) -> Result<Vec<TextEdit>, Declined> {
    if let Some(error) = file.diagnostics.first() {
        return Err(Declined::new(
            Code::NotApplicable,
            format!("this error must be fixed first: {}", error.message),
            Some(error.range),
        ));
    }
    let mut writer = Writer {
        text,
        file,
        edits: Vec::new(),
        names: file.names.iter().rev().filter_map(|name| Some((&name.value.as_var()?.name, name))).collect(),
        terms: file.terms.iter().filter_map(|term| Some((&term.value.as_var()?.name, term))).collect(),
        hoisted: FxHashMap::default(),
        hoists: Default::default(),
        mentioned: FxHashSet::default(),
        metadata: None,
    };
    let removes_code = pass.name == passes::DEAD_CODE.name;
    if removes_code {
        let mut kept = FxHashSet::default();
        each_body(&run(pass, &file.module)?, |seq| {
            kept.extend(seq.bindings().map(|binding| binding.var.name.clone()));
            None
        });
        let is_dead =
            |name: &&Name| name.role == Role::Let && name.value.as_var().is_some_and(|var| !kept.contains(&var.name));
        file.names.iter().filter(is_dead).for_each(|name| writer.remove(name));
    } else {
        writer.substitute(&replacements(pass, &file.module)?);
    }
    let edits = writer.finish(removes_code);
    let (old, new) = (&file.module, relay::lower(&apply_edits(text, &edits)));
    let is_same = new.diagnostics.is_empty() && equal::same(&settled(pass, old)?, &settled(pass, &new.module)?);
    if is_same || edits.is_empty() {
        Ok(edits)
    } else {
        Err(Declined::new(Code::LosesText, "the result cannot be written in this file", None))
    }
}

/// A form that depends only on what is computed once the pass has run.
fn settled(pass: &Pass, module: &Module) -> Result<Module, Declined> {
    let plain = each_body(&run(pass, module)?, |seq| {
        let blank = |binding: &Binding| match &binding.value {
            // Its text names its operands, and they may have other names now.
            Expr::Opaque(code, why) => {
                let code = crate::ir::Opaque {
                    text: code.text.split('(').next().unwrap_or("").into(),
                    uses: code.uses.clone(),
                };
                Binding { value: Expr::Opaque(code.into(), *why), ..binding.clone() }
            }
            _ => binding.clone(),
        };
        Some(Seq {
            blocks: seq
                .blocks
                .iter()
                .map(|block| Block { bindings: block.bindings.iter().map(blank).collect(), ..block.clone() })
                .collect(),
            ..seq.clone()
        })
    });
    passes::NORMAL_FORM.iter().try_fold(plain, |module, pass| run(pass, &module))
}

impl<'a> Writer<'a> {
    fn substitute(&mut self, replacements: &FxHashMap<SmolStr, Expr>) {
        let replaced = |value: &Expr| replacements.get(&value.as_var()?.name);
        // What only feeds a replaced value must not get into the metadata, so outer and later ones go first.
        let mut places: Vec<(TextRange, &Expr, Option<&Name>)> = Vec::new();
        for name in self.file.names.iter().filter(|name| matches!(name.role, Role::Let | Role::Node)) {
            places.extend(replaced(&name.value).map(|new| (name.definition, new, Some(name))));
        }
        let is_unnamed = |term: &&Term| {
            term.value.as_var().is_some_and(|var| {
                self.names.get(&var.name).is_none_or(|name| !name.definition.contains_range(term.range))
            })
        };
        places.extend(
            self.file
                .terms
                .iter()
                .filter(is_unnamed)
                .filter_map(|term| Some((term.range, replaced(&term.value)?, None))),
        );
        places.sort_by_key(|(place, ..)| (std::cmp::Reverse(place.end()), place.start()));
        let mut gone = Gone::default();
        for (place, new, name) in places {
            let uses: Vec<TextRange> = name
                .map_or(vec![place], |name| name.uses.clone())
                .into_iter()
                .filter(|own| !gone.holds(*own))
                .collect();
            // A `let` of a tuple stays, as it does in TVM.
            let is_kept = matches!(new, Expr::Tuple(_)) && name.is_some_and(|name| name.role == Role::Let);
            let Some(text) = (if uses.is_empty() { Some(String::new()) } else { self.spelt(new) })
                .filter(|_| !is_kept && !gone.holds(place))
            else {
                continue;
            };
            self.edits.extend(uses.into_iter().map(|range| TextEdit { range, text: text.clone() }));
            name.into_iter().for_each(|name| self.remove(name));
            gone.add(place);
        }
    }

    fn spelt(&mut self, value: &Expr) -> Option<String> {
        match value {
            Expr::Const(constant) => constant
                .reference
                .as_deref()
                .map(String::from)
                .or_else(|| print::relay::scalar(constant))
                .or_else(|| self.stored(constant)),
            Expr::Tuple(fields) => {
                let fields: Vec<String> = fields.iter().map(|field| self.spelt(field)).collect::<Option<_>>()?;
                Some(format!("({}{})", fields.join(", "), if fields.len() == 1 { "," } else { "" }))
            }
            Expr::Var(var) if let Some(name) = self.names.get(&var.name) => {
                self.mentioned.insert(name.definition);
                Some(self.text[name.range].into())
            }
            Expr::Var(var) => self.hoisted.get(&var.name).cloned().or_else(|| self.hoist(&var.name)),
            _ => None,
        }
    }

    /// Gives an expression a statement of its own, before the one that it is part of.
    fn hoist(&mut self, var: &SmolStr) -> Option<String> {
        let term = *self.terms.get(var)?;
        let highest = self.file.names.iter().filter_map(|name| self.text[name.range][1..].parse::<usize>().ok()).max();
        let name = format!("%{}", highest.map_or(0, |highest| highest + 1) + self.hoisted.len());
        let before = &self.text[..term.statement.into()];
        let indent = &before[before.trim_end_matches([' ', '\t']).len()..];
        let (above, statement) = (&before[..before.len() - indent.len()], &self.text[term.range]);
        // It starts no later than the removal of that statement's line would.
        self.hoists.insert(
            (term.range.end(), term.range.len()),
            match above.ends_with(['\r', '\n']) {
                true => TextEdit {
                    range: TextRange::empty(TextSize::of(above)),
                    text: format!("{indent}{name} = {statement};{}", line_end(self.text)),
                },
                false => TextEdit { range: TextRange::empty(term.statement), text: format!("{name} = {statement}; ") },
            },
        );
        self.edits.push(TextEdit { range: term.range, text: name.clone() });
        self.file
            .names
            .iter()
            .filter(|used| used.uses.iter().any(|at| term.range.contains_range(*at)))
            .for_each(|used| _ = self.mentioned.insert(used.definition));
        self.hoisted.insert(var.clone(), name.clone());
        Some(name)
    }

    /// Adds a constant to the metadata. Its index must not be one that the text uses for a constant kept elsewhere.
    fn stored(&mut self, constant: &Constant) -> Option<String> {
        const KEY: &str = "relay.Constant";
        let empty = || json!({"root": 1, "nodes": [{"type_key": ""}, {"type_key": "Map", "keys": [], "data": []}], "b64ndarrays": [], "attrs": {"tvm_version": "0.19.0"}});
        let read = || {
            self.file.metadata.map_or_else(|| Some(empty()), |metadata| serde_json::from_str(&self.text[metadata]).ok())
        };
        let json = self.metadata.take().or_else(read).filter(|_| !self.file.lacks_constants)?;
        let json = self.metadata.insert(json);
        let push = |list: &mut Json, item: Json| {
            let list = list.as_array_mut()?;
            list.push(item);
            Some(list.len() - 1)
        };
        let root = json["root"].as_u64()? as usize;
        let known = json["nodes"][root]["keys"].as_array()?.iter().position(|key| key == KEY);
        let list = match known {
            Some(at) => json["nodes"][root]["data"][at].as_u64()? as usize,
            None => {
                let list = push(json.get_mut("nodes")?, json!({"type_key": "Array", "data": []}))?;
                push(json["nodes"][root].get_mut("keys")?, KEY.into())?;
                push(json["nodes"][root].get_mut("data")?, list.into()).map(|_| list)?
            }
        };
        let data = push(json.get_mut("b64ndarrays")?, table::payload(constant).into())?.to_string();
        let attrs = json!({"_checked_type_": "0", "data": data, "span": "0", "virtual_device_": "0"});
        let node = push(json.get_mut("nodes")?, json!({"type_key": KEY, "attrs": attrs}))?;
        Some(format!("meta[{KEY}][{}]", push(json["nodes"].get_mut(list)?.get_mut("data")?, node.into())?))
    }

    /// Removes a statement, with its line if nothing else stands there.
    fn remove(&mut self, name: &Name) {
        let (before, after) =
            (&self.text[..name.definition.start().into()], &self.text[name.definition.end().into()..]);
        let (head, tail) = (before.trim_end_matches([' ', '\t']), after.trim_start_matches([' ', '\t']));
        let rest = ["\r\n", "\n", "\r"]
            .into_iter()
            .find_map(|end| tail.strip_prefix(end))
            .filter(|_| head.ends_with(['\r', '\n']));
        let range = rest.map_or(range(before.len(), self.text.len() - tail.len()), |rest| {
            range(head.len(), self.text.len() - rest.len())
        });
        self.edits.push(TextEdit { range, text: String::new() });
    }

    /// Also removes the nodes that have lost their last use, or with `removes_code` any that has none.
    fn finish(mut self, removes_code: bool) -> Vec<TextEdit> {
        let mut gone = Gone::default();
        self.edits.iter().for_each(|edit| gone.add(edit.range));
        for name in self
            .file
            .names
            .iter()
            .rev()
            .filter(|name| name.role == Role::Node && (removes_code || !name.uses.is_empty()))
        {
            if name.uses.iter().all(|at| gone.holds(*at)) && !self.mentioned.contains(&name.definition) {
                self.remove(name);
                gone.add(name.definition);
            }
        }
        if let Some(json) = self.metadata.take().and_then(|json| serde_json::to_string_pretty(&json).ok()) {
            let mark = if self.text.contains("v0.0.4") { "METADATA:" } else { "#[metadata]" };
            let (range, text) = match self.file.metadata {
                Some(range) => (range, format!("\n{json}\n")),
                None => (TextRange::empty(size(self.text.len())), format!("\n{mark}\n{json}\n")),
            };
            self.edits.push(TextEdit { range, text: text.replace('\n', line_end(self.text)) });
        }
        self.edits.extend(self.hoists.into_values());
        super::comments::keep_in_relay(self.text, crate::text::settled(self.edits))
    }
}

/// The text that edits have replaced, as ranges that do not overlap, by their starts.
#[derive(Default)]
struct Gone(std::collections::BTreeMap<TextSize, TextSize>);

impl Gone {
    fn holds(&self, range: TextRange) -> bool {
        self.0.range(..=range.start()).next_back().is_some_and(|(_, end)| range.end() <= *end)
    }

    fn add(&mut self, range: TextRange) {
        if !self.holds(range) {
            let inner: Vec<TextSize> = self.0.range(range.start()..range.end()).map(|(start, _)| *start).collect();
            inner.iter().for_each(|start| _ = self.0.remove(start));
            self.0.insert(range.start(), range.end());
        }
    }
}
