//! Definitions as the running Python makes them. A factory makes one for each call.

use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::Choices;
use crate::frontend::args::{Args, Place};
use crate::frontend::closure::{Callable, Closure};
use crate::frontend::env::{Position, Varies};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::python::{File, ObjectId, UNKNOWN};
use crate::frontend::value::{Decorator, DefinitionKind, Eval, Value};
use crate::ir::{Attr, Why};
use crate::syntax::{Placed, Stmt, Suite};
use crate::text::{TextRange, TextSize};

/// How many distinct calls of one factory are checked.
pub const MOST_INSTANCES: usize = 16;

/// A module, or a function outside any, as it is made once.
#[derive(Clone)]
pub struct Site {
    /// The names of the functions and classes around it, then its own.
    pub path: Vec<SmolStr>,
    pub is_module: bool,
    pub check_well_formed: bool,
    /// It is a `@T.jit` function.
    pub is_template: bool,
    /// It stands in `with pytest.raises(...)`.
    pub expects_error: bool,
    pub file: Arc<File>,
    pub position: Position,
    /// Absent if no values were given to the code around it.
    pub instance: Option<Instance>,
    /// From its decorator to the end of its last line.
    pub range: TextRange,
    stmts: Vec<Stmt>,
    offset: TextSize,
}

/// The values with which a definition is made.
#[derive(Clone)]
pub struct Instance {
    /// Such as `make(n=8, dtype='float16')`.
    pub label: SmolStr,
    /// The place in the analysed file that has led to it.
    pub call: Option<TextRange>,
    /// The user has asked for these values.
    pub is_preferred: bool,
    /// How many of the values are not known.
    pub unknowns: usize,
}

impl Instance {
    /// Its label, cut to fit in a message.
    pub fn short_label(&self) -> String {
        const LONGEST: usize = 100;
        let start = &self.label[..self.label.floor_char_boundary(LONGEST)];
        format!("{start}{}", if start.len() < self.label.len() { "..." } else { "" })
    }
}

/// A definition as a Python value. It is lowered only when something needs that.
#[derive(Clone)]
pub struct Made {
    pub site: Site,
    /// What `with_attr` has added since, and `without_attr` removed.
    pub attrs: Vec<(SmolStr, Option<Attr>)>,
    /// The function that `specialize` gives its constants, if it is a template.
    template: Option<Arc<Closure>>,
}

impl Site {
    /// Its decorator and its `def` or `class`.
    pub fn suite(&self) -> Suite<'_> {
        Suite::new(&self.stmts, self.offset)
    }

    pub fn name(&self) -> &str {
        self.path.last().map_or("", |name| name)
    }

    /// Whether both were made at the same moment.
    pub fn is_same_instance(&self, other: &Site) -> bool {
        self.is_at(other) && self.position.time == other.position.time
    }

    /// Whether both are made from the same text.
    pub fn is_at(&self, other: &Site) -> bool {
        self.range == other.range && Arc::ptr_eq(&self.file, &other.file)
    }
}

/// Picks the instance in use of each definition of the analysed file. Returns those, and the rest.
pub(super) fn in_use(mut all: Vec<Site>, choices: &Choices) -> (Vec<Site>, Vec<Site>) {
    let rank = |site: &Site| {
        let instance = site.instance.as_ref()?;
        let is_picked = choices.picked.iter().any(|(path, label)| *path == site.path && *label == instance.label);
        Some((is_picked, instance.is_preferred, std::cmp::Reverse(instance.unknowns)))
    };
    all.sort_by_key(|site| (!site.file.is_main(), site.range.start(), std::cmp::Reverse(rank(site))));
    let mut chosen: Vec<Site> = Vec::new();
    let mut others = Vec::new();
    for site in all {
        let is_first = site.file.is_main() && chosen.last().is_none_or(|last| !last.is_at(&site));
        // A template is never parsed without its constants.
        if is_first {
            chosen.push(site);
        } else if !site.is_template || site.instance.is_some() {
            others.push(site);
        }
    }
    (chosen, others)
}

/// TileLang has a `T.prim_func` too, and launches every kernel with `T.Kernel`.
fn is_tilelang(function: Placed) -> bool {
    function.body().any(|placed| placed.line().starts_with("with") && placed.line().text().contains("T.Kernel("))
}

impl Lowerer<'_> {
    /// Runs a TVMScript decorator and the `def` or `class` under it.
    pub fn define_script(&mut self, group: Suite, decorator: Decorator, path: &Arc<[SmolStr]>) -> Value {
        let (Some(first), Some(code)) = (group.peek(), group.clone().last()) else { return UNKNOWN };
        let has_no_imports = self.survey.as_ref().is_some_and(|survey| survey.has_no_imports);
        // An overlay ends with the lowering that it serves.
        if self.python.heap.is_overlay() || has_no_imports && is_tilelang(code) {
            return UNKNOWN;
        }
        let template = decorator.is_template.then(|| self.close(code, Callable::Helper, path.clone()).ok()).flatten();
        let template = if let Some(Value::Closure(template)) = template { Some(template) } else { None };
        let mut scope = self.scope_for_definition();
        if let Some(template) = &template {
            scope = self.new_scope(Some(scope));
            template
                .formals()
                .into_iter()
                .flatten()
                .for_each(|formal| self.python.heap.set(scope, &formal.name, UNKNOWN));
        }
        let site = Site {
            path: path.to_vec(),
            is_module: decorator.kind == DefinitionKind::Module,
            check_well_formed: decorator.check_well_formed,
            is_template: decorator.is_template,
            expects_error: self.survey.as_ref().is_some_and(|survey| survey.expecting > 0),
            file: self.python.file.clone(),
            position: self.present_position(scope),
            instance: None,
            range: TextRange::new(first.start(), code.end()),
            stmts: group.parts().0.to_vec(),
            offset: first.lead_start,
        };
        let source = first.source();
        let made =
            self.make(Made { site, attrs: Vec::new(), template }, Place { source: &source, span: source.span() });
        if self.python.file.is_main()
            && self.survey.as_ref().is_some_and(|survey| survey.impure.contains(&first.start()))
        {
            self.escape_mentions(group, scope);
        }
        made
    }

    /// In an ordinary class, a definition sees the class's names in annotations but not in its body. So they are
    /// left unknown.
    fn scope_for_definition(&mut self) -> ObjectId {
        let Some((own, outer)) = self.python.frame.as_ref().map(|frame| (frame.scope, frame.enclosing)) else {
            return ObjectId::MAIN;
        };
        if own == outer {
            return own;
        }
        let scope = self.new_scope(Some(outer));
        self.python.heap.members(own).into_iter().for_each(|(name, _)| self.python.heap.set(scope, &name, UNKNOWN));
        // A decorator such as `R.rewriter` reads the functions only once their class is there.
        let class = self.python.frame.as_ref().and_then(|frame| frame.path.last().cloned());
        class.into_iter().for_each(|class| self.python.heap.set(scope, &class, UNKNOWN));
        scope
    }

    fn present_position(&mut self, scope: ObjectId) -> Position {
        let is_bound = self.survey.as_ref().is_some_and(|survey| survey.given.is_some());
        let varies = match self.python.loops {
            0 if is_bound || self.python.calls.iter().any(|call| !call.arguments.is_empty()) => Varies::Locals,
            0 => Varies::Nothing,
            _ => Varies::Everything,
        };
        Position { scope, time: self.python.heap.moment(), varies }
    }

    fn make(&mut self, mut made: Made, at: Place) -> Value {
        // TVM may reject it, which a `try` would notice.
        self.python.gaps += 1;
        if made.site.instance.is_none() {
            made.site.instance = self.instance(at);
        }
        self.keep_site(&made.site);
        let value = Value::Definition(made.into());
        self.staged(value, at)
    }

    /// The values that have led here, if any were given.
    pub(super) fn instance(&mut self, at: Place) -> Option<Instance> {
        let given = self.survey.as_ref()?.given.clone();
        let calls = &self.python.calls;
        let Some(call) = calls.iter().rev().find(|call| !call.arguments.is_empty()).or(calls.last()) else {
            let in_loop =
                || Instance { label: "a round of the loop".into(), call: None, is_preferred: false, unknowns: 0 };
            return given.or((self.python.loops > 0).then(in_loop));
        };
        let place = calls.iter().find(|call| call.file.is_main()).map(|call| call.range);
        let name = call.callee.path.last().cloned().unwrap_or_default();
        let arguments = call.arguments.clone();
        let is_preferred = given.is_some_and(|given| given.is_preferred);
        Some(Instance { call: place, is_preferred, ..self.labelled(&name, &arguments, at) })
    }

    /// An instance that is named by a function and its arguments.
    pub(super) fn labelled(&mut self, name: &str, arguments: &[(SmolStr, Value)], at: Place) -> Instance {
        let shown: Vec<String> =
            arguments.iter().map(|(name, value)| format!("{name}={}", self.shown(value, at))).collect();
        let unknowns = arguments.iter().filter(|(_, value)| self.plain(value).unknown().is_some()).count();
        Instance { label: format_smolstr!("{name}({})", shown.join(", ")), call: None, is_preferred: false, unknowns }
    }

    /// A value as a label shows it. None of the user's code is run for that.
    fn shown(&mut self, value: &Value, at: Place) -> String {
        if self.spend(16).is_err() {
            return "...".into();
        }
        let value = self.frozen(value.clone());
        let mut listed = |items: &[Value]| items.iter().map(|item| self.shown(item, at)).collect::<Vec<_>>().join(", ");
        match &value {
            Value::Tuple(items) => format!("({}{})", listed(items), if items.len() == 1 { "," } else { "" }),
            Value::List(items) => format!("[{}]", listed(items)),
            Value::Dict(entries) => {
                let entries =
                    entries.iter().map(|(key, item)| format!("{}: {}", self.shown(key, at), self.shown(item, at)));
                format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
            }
            Value::Ref(id) => {
                let mut members = self.python.heap.members(*id);
                members.retain(|(_, member)| {
                    !matches!(self.frozen(member.clone()), Value::Ref(_)) && !member.holds_object()
                        || member.is_scalar()
                });
                let members: Vec<String> = members
                    .iter()
                    .take(16)
                    .map(|(name, member)| format!("{name}={}", self.shown(member, at)))
                    .collect();
                format!("<{}>", members.join(", "))
            }
            Value::Closure(function) => function.path.last().map_or("?".into(), ToString::to_string),
            Value::Builtin(builtin) => builtin.name.into(),
            Value::Member(_, name) => name.to_string(),
            Value::Op(op) => op.name.into(),
            Value::DType(dtype) => dtype.to_string(),
            Value::Prim(scalar) => crate::print::prim(scalar),
            Value::Attr(_) if let Some(kind) = self.target_kind(&value) => format!("Target('{kind}')"),
            other => self.repr(other, at).unwrap_or("?".into()),
        }
    }

    /// Whether the values at hand are ones that really get here. A condition that is not known may keep just these
    /// out. But one outside a call says nothing about arguments that are literals.
    fn are_values_certain(&self) -> bool {
        let has_outer_values = self.has_given_values() || self.python.loops > 0;
        match self.python.calls.first().filter(|call| call.is_literal && !has_outer_values) {
            Some(call) => self.python.doubts() == call.doubts,
            None => self.python.is_surely_reached(),
        }
    }

    /// Keeps a definition for checking, unless its values may be ones with which it is never made.
    fn keep_site(&mut self, site: &Site) {
        let is_sure = site.instance.is_none() || self.are_values_certain();
        // Two calls with the same arguments differ if their function has closed over other values.
        let context = self.python.calls.last().and_then(|call| call.callee.scope);
        let is_in_loop = self.python.loops > 0 && self.python.calls.is_empty();
        let Some(survey) = self.survey.as_mut().filter(|_| is_sure) else { return };
        let earlier = survey.instances.entry((site.file.path.clone(), site.range.start())).or_default();
        let key = (site.instance.as_ref().map(|instance| instance.label.clone()), context);
        let is_preferred = site.instance.as_ref().is_some_and(|instance| instance.is_preferred);
        if is_preferred || earlier.len() < MOST_INSTANCES && (is_in_loop || !earlier.contains(&key)) {
            let mut site = site.clone();
            if let Some(instance) = site.instance.as_mut().filter(|_| is_in_loop) {
                instance.label = format_smolstr!("round {} of its loop", earlier.len() + 1);
            }
            earlier.push(key);
            survey.sites.push(site);
        }
    }

    /// A method of a definition.
    pub fn definition_method(&mut self, made: &Made, name: &str, args: &Args) -> Eval<Value> {
        let mut changed = made.clone();
        let attr = |value: &Value| crate::frontend::plain_attr(value).ok_or(Why::Host);
        match (name, &args.values().unwrap_or_default()[..], &made.template) {
            ("specialize", [], Some(template)) => return self.specialize(made, template, args),
            ("with_attr", [Value::Str(key), value], None) => changed.attrs.push((key.clone(), Some(attr(value)?))),
            ("with_attr" | "with_attrs", [entries], None) if let Attr::Map(entries) = attr(entries)? => {
                changed.attrs.extend(entries.0.into_iter().map(|(key, value)| (key, Some(value))));
            }
            ("without_attr", [Value::Str(key)], None) => changed.attrs.push((key.clone(), None)),
            _ => return Err(Why::Host),
        }
        Ok(Value::Definition(changed.into()))
    }

    /// Gives the constants of a `@T.jit` function their values.
    fn specialize(&mut self, made: &Made, template: &Closure, args: &Args) -> Eval<Value> {
        let scope = self.new_scope(Some(made.site.position.scope));
        let mut arguments = Vec::new();
        for formal in template.formals()? {
            // The default of an optional buffer says nothing about whether it is left out.
            let default = formal.default.filter(|default| !matches!(default, Value::None));
            arguments.extend(args.keyword(&formal.name).cloned().or(default).map(|value| (formal.name, value)));
        }
        arguments.iter().for_each(|(name, value)| self.python.heap.set(scope, name, value.clone()));
        let label = self.labelled(&format!("{}.specialize", made.site.name()), &arguments, args.call);
        let is_preferred =
            self.survey.as_ref().and_then(|survey| survey.given.as_ref()).is_some_and(|given| given.is_preferred);
        let instance = Some(Instance { call: Some(self.main_range(args.call)), is_preferred, ..label });
        let position = Position { varies: Varies::Locals, ..self.present_position(scope) };
        let site = Site { position, instance, ..made.site.clone() };
        Ok(self.make(Made { site, attrs: Vec::new(), template: None }, args.call))
    }
}

impl Made {
    pub fn is_template(&self) -> bool {
        self.template.is_some()
    }
}
