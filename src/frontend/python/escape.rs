//! Makes unknown whatever code that is not followed can reach.
//!
//! An object that escapes stays unknown for good, since that code may keep it. A function that escapes may be
//! called at any time, so whatever it names escapes too, unless it plainly only reads that. The functions of an
//! imported module have not escaped, though other files may call them: there it is what they are seen to change.

use rustc_hash::FxHashSet;

use super::names::ANY_NAME;
use super::{Binding, Object, ObjectId, Origin, UNKNOWN, bound_names, names_bound_by_line};
use crate::frontend::closure::Callable;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::Value;
use crate::syntax::ast::{Expr, ExprKind, Header, StatementKind, TokenId};
use crate::syntax::{Holds, Placed, Source, Suite, is_keyword};
use crate::text::{is_word, word_indices};

/// They change their first argument.
const MUTATING_FUNCTIONS: [&str; 3] = ["next", "setattr", "shuffle"];

const MUTATING_METHODS: [&str; 13] = [
    "add",
    "append",
    "clear",
    "discard",
    "extend",
    "insert",
    "pop",
    "popitem",
    "remove",
    "reverse",
    "setdefault",
    "sort",
    "update",
];

const READING_METHODS: [&str; 7] = ["copy", "count", "get", "index", "items", "keys", "values"];

/// What has been visited, so that cycles end.
#[derive(Default)]
struct Visited {
    objects: FxHashSet<ObjectId>,
    functions: FxHashSet<(u64, Option<ObjectId>)>,
    /// Functions are taken to change only what they are seen to.
    is_lenient: bool,
}

impl Lowerer<'_> {
    pub fn escape(&mut self, value: &Value) {
        self.escape_all(std::slice::from_ref(value));
    }

    pub fn escape_all(&mut self, values: &[Value]) {
        let mut visited = Visited::default();
        values.iter().for_each(|value| self.reach(value, &mut visited));
    }

    /// Lets what a container holds escape, since an unknown value may now be one of those.
    pub fn escape_contents(&mut self, value: &Value) {
        match self.object(value) {
            Some(object @ (Object::List(_) | Object::Dict(_) | Object::Set(_))) => self.escape_all(&object.parts()),
            _ => self.escape(value),
        }
    }

    fn reach(&mut self, value: &Value, visited: &mut Visited) {
        match value {
            Value::Tuple(items) | Value::List(items) => items.iter().for_each(|item| self.reach(item, visited)),
            Value::Dict(entries) => entries.iter().for_each(|(_, item)| self.reach(item, visited)),
            Value::Meta(inner) => self.reach(inner, visited),
            Value::Bound(method) => self.reach(&method.0, visited),
            Value::Closure(closure) if visited.functions.insert((closure.placed().stmt.hash, closure.scope)) => {
                closure.seen.iter().for_each(|(_, seen, _)| self.reach(seen, visited));
                if let (Callable::Helper, Some(scope)) = (closure.kind, closure.scope) {
                    let changed = self.escape_effects_of(closure.placed(), scope, visited);
                    // An installed library registers its functions as it is imported. That changes none of its tables.
                    let is_registered = self.python.loading > 0 && closure.file.origin == Origin::Installed;
                    if !visited.is_lenient && !is_registered {
                        self.escape_uses(closure.placed(), scope, visited);
                    }
                    if changed {
                        closure.defaults.iter().for_each(|default| self.reach(default, visited));
                    }
                }
            }
            Value::Ref(id) if visited.objects.insert(*id) => self.reach_object(*id, visited),
            _ => {}
        }
    }

    fn reach_object(&mut self, id: ObjectId, visited: &mut Visited) {
        self.meet_objects();
        let object = self.python.heap.object(id);
        let mut parts = object.parts();
        match &object {
            Object::Unknown => return,
            Object::Module(_) => return self.expose(id),
            Object::Scope { .. } | Object::Class(_) | Object::Instance { .. } => {
                parts.extend(self.python.heap.members(id).into_iter().map(|(_, member)| member));
            }
            _ => {}
        }
        if self.is_mutable(&object) {
            // Code that names the object still uses the IR that was in it.
            if self.is_lowering() {
                self.python.heap.set(id, ANY_NAME, Value::tuple(object.parts()));
            }
            self.python.heap.set_object(id, Object::Unknown);
        } else if matches!(object, Object::Class(_)) {
            self.python.heap.set(id, ANY_NAME, UNKNOWN);
            if parts.iter().any(|part| matches!(part, Value::Closure(method) if stores_in_its_class(method.placed()))) {
                self.expose(id);
            }
        }
        parts.iter().for_each(|part| self.reach(part, visited));
    }

    fn is_mutable(&mut self, object: &Object) -> bool {
        match object {
            Object::List(_) | Object::Dict(_) | Object::Set(_) | Object::Iterator(_) => true,
            Object::Instance { class, .. } => !self.has_frozen_instances(class),
            _ => false,
        }
    }

    /// Takes it that code which is not followed may bind any name in a scope. Imports and functions are left: no
    /// definition could be read without them, and they are hardly ever replaced.
    pub fn expose(&mut self, scope: ObjectId) {
        for (name, value) in self.python.heap.members(scope) {
            if !value.is_import() && !matches!(value, Value::Closure(_) | Value::Builtin(_)) {
                self.rebind(scope, &name, UNKNOWN);
                if !matches!(self.object(&value), Some(Object::Module(_))) {
                    self.escape(&value);
                }
            }
        }
        self.python.heap.set(scope, ANY_NAME, UNKNOWN);
    }

    pub(super) fn expose_globals(&mut self) {
        if let Some(scope) = self.python.frame.as_ref().map(|frame| frame.scope) {
            let globals = self.python.heap.globals_of(scope);
            self.expose(globals);
        }
    }

    /// Takes some statements as run, in whole or in part, without following them.
    pub fn forget(&mut self, statements: Suite) {
        let Some(scope) = self.python.frame.as_ref().map(|frame| frame.scope) else { return };
        if let (None, Some(first)) = (&self.python.cause, statements.peek()) {
            let source = first.source();
            self.python.cause =
                Some(self.excerpt(crate::frontend::args::Place { source: &source, span: source.span() }).into());
        }
        self.escape_mentions(statements.clone(), scope);
        bound_names(statements, &mut |name| {
            // A broken line seems to bind every name in it.
            let known = self.python.heap.lookup(scope, name);
            if !known.is_some_and(|known| known.is_import() || matches!(known, Value::Builtin(_))) {
                self.set_local(name, UNKNOWN);
            }
        });
    }

    /// Lets everything escape that some code names.
    pub fn escape_mentions(&mut self, code: Suite, scope: ObjectId) {
        let mut visited = Visited::default();
        code.for_each_nested(&mut |line| {
            for word in words(line) {
                match self.python.heap.find_binding(scope, word) {
                    Some((_, binding)) if !matches!(self.object(&binding.value), Some(Object::Module(_))) => {
                        self.reach(&binding.value, &mut visited);
                    }
                    _ => {}
                }
            }
        });
    }

    /// Takes it that the functions of a finished module may be called by anyone, at any time.
    pub fn settle(&mut self, globals: ObjectId, top: Suite) {
        let members = self.python.heap.members(globals);
        if top.holds(Holds::GLOBAL) || members.iter().any(|(_, value)| self.holds_mutable(value)) {
            // A function that many others call is looked into once.
            let mut visited = Visited { is_lenient: true, ..Visited::default() };
            for code in top.filter(|placed| is_function_or_class(*placed)) {
                self.escape_effects_of(code, globals, &mut visited);
            }
        }
    }

    /// Makes unknown what a function or class that was defined in `scope` may change outside itself.
    pub fn escape_effects(&mut self, code: Placed, scope: ObjectId) {
        self.escape_effects_of(code, scope, &mut Visited { is_lenient: true, ..Visited::default() });
    }

    /// Lets escape what a function names outside itself and may do more than read.
    fn escape_uses(&mut self, code: Placed, scope: ObjectId, visited: &mut Visited) {
        let lines = python_lines(code);
        let is_own = |name: &str| lines.iter().any(|line| binds(*line, name));
        let changed = changed_names(&lines);
        for line in &lines {
            let skimmed = line.line().skimmed();
            let source = skimmed.source();
            let tokens = skimmed.words();
            for (token, name) in source.names(source.span()) {
                let position = token as usize;
                let found = self.python.heap.find_binding(scope, name).map(|(_, binding)| binding.value);
                match found {
                    _ if position > 0 && tokens[position - 1] == "." => {}
                    // It may be bound before the function is called.
                    None if changed.contains(name) && !is_own(name) && super::builtin(name).is_none() => {
                        self.make_volatile(scope, name, true);
                    }
                    Some(Value::Ref(id)) if changed.contains(name) && self.class_of(&Value::Ref(id)).is_some() => {
                        self.expose(id);
                    }
                    Some(value) if !self.is_only_read(&value, &tokens[..position], &tokens[position + 1..]) => {
                        self.reach(&value, visited);
                    }
                    _ => {}
                }
            }
        }
    }

    /// Whether the tokens around a name can neither change its value, nor give out a part of it that can change.
    fn is_only_read(&mut self, value: &Value, before: &[&str], after: &[&str]) -> bool {
        let is_plain = |part: &Value| !part.holds_object() && !matches!(part, Value::Closure(_) | Value::Bound(_));
        match (value, self.object(value)) {
            (_, Some(Object::Module(_))) => true,
            (_, Some(object @ (Object::List(_) | Object::Dict(_) | Object::Set(_)))) => {
                // A store to an item is among the changes that are seen.
                let is_reading = matches!(after, ["[", ..])
                    || matches!(after, [".", method, ..] if READING_METHODS.contains(method))
                    || matches!(before, [.., "in" | "*" | "**"] | [.., "len" | "tuple" | "list" | "sum", "("]);
                is_reading && object.parts().iter().all(is_plain)
            }
            (Value::Ref(id), Some(Object::Instance { .. })) => match after {
                [".", field, ..] => self.python.heap.get(*id, field).is_some_and(|field| is_plain(&field)),
                _ => false,
            },
            _ => false,
        }
    }

    /// Also says whether the code changes any object at all, as far as that was looked into.
    fn escape_effects_of(&mut self, code: Placed, scope: ObjectId, visited: &mut Visited) -> bool {
        let lines = python_lines(code);
        let mut mentions_mutable = code.line().text().contains('=');
        for line in &lines {
            if line.stmt.holds.contains(Holds::GLOBAL) && line.body().is_empty() {
                let source = line.source();
                let is_global = line.line().starts_with("global");
                source.names(source.span()).for_each(|(_, name)| self.make_volatile(scope, name, is_global));
            }
            for word in words(*line) {
                match self.python.heap.find_binding(scope, word).map(|(_, binding)| binding.value) {
                    Some(function @ Value::Closure(_)) => self.reach(&function, visited),
                    Some(value) => mentions_mutable |= self.holds_mutable(&value),
                    None => {}
                }
            }
        }
        if !mentions_mutable {
            return false;
        }
        let changed = changed_names(&lines);
        for line in &lines {
            // On one line with a name that is changed, an object may become that name's, or be it.
            let skimmed = line.line().skimmed();
            let source = skimmed.source();
            let mut holders = source.names(source.span()).filter(|(token, _)| !starts_index(&source, *token));
            if holders.any(|(_, name)| changed.contains(name) || self.changes_its_arguments(scope, name)) {
                for (token, name) in source.names(source.span()) {
                    let is_looked_up = !changed.contains(name) && source.words().nth(token as usize + 1) == Some("[");
                    match self.python.heap.find_binding(scope, name) {
                        Some((_, binding)) if is_looked_up && self.has_constant_items(&binding.value) => {}
                        Some((_, binding)) if self.holds_mutable(&binding.value) => self.reach(&binding.value, visited),
                        _ => {}
                    }
                }
            }
        }
        !changed.is_empty()
    }

    fn changes_its_arguments(&mut self, scope: ObjectId, name: &str) -> bool {
        let Some((_, Binding { value: Value::Closure(function), .. })) = self.python.heap.find_binding(scope, name)
        else {
            return false;
        };
        let changed = changed_names(&python_lines(function.placed()));
        function.kind == Callable::Helper && words(function.placed()).any(|parameter| changed.contains(parameter))
    }

    /// Whether it is a list or dict from which nothing can be taken that could change.
    fn has_constant_items(&mut self, value: &Value) -> bool {
        let Some(object @ (Object::List(_) | Object::Dict(_))) = self.object(value) else { return false };
        !object.parts().iter().any(|part| self.holds_mutable(part))
    }

    fn holds_mutable(&mut self, value: &Value) -> bool {
        match value {
            Value::Tuple(items) => items.iter().any(|item| self.holds_mutable(item)),
            _ => self
                .object(value)
                .is_some_and(|object| self.is_mutable(&object) || matches!(object, Object::Instance { .. })),
        }
    }

    fn make_volatile(&mut self, scope: ObjectId, name: &str, is_global: bool) {
        // `nonlocal` in a function inside this one may mean a variable that does not exist yet.
        if !is_global && self.python.heap.find_binding(scope, name).is_none() {
            return;
        }
        let holder = self.outer_holder(scope, name, is_global);
        let old = self.python.heap.get(holder, name);
        // A global that has been set to `T` or the like is an import that was put off until its first use.
        if matches!(old, Some(Value::Namespace(_))) {
            return;
        }
        let binding = Binding { value: UNKNOWN, cause: self.python.cause.clone(), is_volatile: true, is_rebound: true };
        self.python.heap.set_binding(holder, name, Some(binding));
        old.iter().for_each(|old| self.escape(old));
    }
}

/// Whether a token comes first in the index of a subscript, as `key` in `table[key]`, where it only picks an item.
fn starts_index(source: &Source, token: TokenId) -> bool {
    let Some(base) = token.checked_sub(2).map(|base| source.token(base)) else { return false };
    source.token(token - 1) == "[" && base.ends_with(is_word) && !is_keyword(base)
}

/// Whether a line binds a name, or has it as a parameter.
fn binds(line: Placed, name: &str) -> bool {
    if !line.line().text().contains(name) {
        return false;
    }
    let mut is_bound = parameters(line).any(|parameter| parameter == name);
    if !is_bound {
        names_bound_by_line(line, &mut |bound| is_bound |= bound == name);
    }
    is_bound
}

/// The words in the header of a function or of a lambda. Its parameters are among them.
fn parameters<'t>(line: Placed<'t>) -> impl Iterator<Item = &'t str> {
    let mut is_in_header = false;
    let mut depth = 0_usize;
    line.line().skimmed().words().into_iter().filter(move |word| {
        match *word {
            "def" | "lambda" => {
                is_in_header = true;
                depth = 0;
            }
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            ":" if depth == 0 => is_in_header = false,
            _ => {}
        }
        is_in_header
    })
}

/// Whether a method may assign to an attribute of its class.
fn stores_in_its_class(method: Placed) -> bool {
    let may_name_class =
        |line: &&Placed| ["type", "cls", "__class__"].iter().any(|word| line.line().text().contains(word));
    python_lines(method).iter().filter(may_name_class).any(|line| {
        let words = line.line().skimmed().words();
        let reaches_class = matches!(words[..], ["type", "(", ..] | ["cls", ".", ..] | [_, ".", "__class__", ..]);
        reaches_class && words.iter().any(|word| word.ends_with('='))
    })
}

fn is_function_or_class(placed: Placed) -> bool {
    ["def", "async", "class"].iter().any(|word| placed.line().starts_with(word))
}

/// The words of a line that may be variables. This needs no parse, and so also finds those in f-strings.
pub fn words<'t>(line: Placed<'t>) -> impl Iterator<Item = &'t str> {
    let text = line.line().text();
    let is_attribute = |start: usize| text[..start].ends_with('.');
    word_indices(text).filter(move |(start, _)| !is_attribute(*start)).map(|(_, word)| word)
}

/// A line and those under it, less the definitions among them.
pub fn python_lines(code: Placed) -> Vec<Placed> {
    let mut lines = vec![code];
    let mut body = code.body();
    while !body.is_empty() {
        let group = body.next_decorated();
        let is_script = group.clone().any(|line| line.stmt.is_decorator() && line.stmt.holds.contains(Holds::SCRIPT));
        if !is_script {
            lines.extend(group.flat_map(python_lines));
        }
    }
    lines
}

/// A look at the tokens, which saves parsing most lines.
fn may_change_object(words: &[&str]) -> bool {
    let mut depth = 0_usize;
    let mut has_part = false;
    words.iter().any(|word| {
        has_part |= matches!(*word, "." | "[");
        match *word {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            "=" => return depth == 0 && has_part,
            "==" | "!=" | "<=" | ">=" => {}
            _ => {
                return *word == "del"
                    || word.ends_with('=')
                    || MUTATING_METHODS.contains(word)
                    || MUTATING_FUNCTIONS.contains(word);
            }
        }
        false
    })
}

/// The names through which some lines change an object.
pub fn changed_names<'t>(lines: &[Placed<'t>]) -> FxHashSet<&'t str> {
    let mut changed = FxHashSet::default();
    for line in lines {
        let words = line.line().skimmed().words();
        let rest = match &words[..] {
            [object, ".", _, "=", value @ ..] => {
                changed.insert(*object);
                value
            }
            all => all,
        };
        if !may_change_object(rest) {
            continue;
        }
        let Ok(syntax) = line.line().syntax() else { continue };
        let source = line.source();
        let mut pending: Vec<(&Expr, bool)> = Vec::new();
        if let Some(Header::If(test) | Header::Elif(test) | Header::While(test)) = &syntax.header {
            pending.push((test, false));
        }
        for statement in &syntax.statements {
            statement.kind.for_each_expr(&mut |expr, is_target| pending.push((expr, is_target)));
            if let StatementKind::Augmented { target, .. } = &statement.kind {
                changed.extend(target.root().map(|root| source.token(root)));
            }
        }
        while let Some((expr, is_target)) = pending.pop() {
            let object = match &expr.kind {
                ExprKind::Attribute(_) | ExprKind::Subscript(..) if is_target => Some(expr),
                ExprKind::Call(callee, arguments) => match source.token(callee.span.last) {
                    function if MUTATING_FUNCTIONS.contains(&function) => arguments.first().map(|first| &first.value),
                    method => MUTATING_METHODS.contains(&method).then_some(&**callee),
                },
                _ => None,
            };
            changed.extend(object.and_then(Expr::root).map(|root| source.token(root)));
            let holds_targets = is_target && object.is_none();
            expr.for_each_child(&mut |inner| pending.push((inner, holds_targets)));
        }
    }
    changed
}
