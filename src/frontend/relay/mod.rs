//! Lowers Relay text onto the graph IR. Data types, references and operators that are not listed are opaque.

mod expr;
mod operators;
mod types;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::{SmolStr, format_smolstr};

use super::env::Env;
use super::lowerer::{Context, Lowerer, Mode};
use crate::diagnostic::{Diagnostic, Rule};
use crate::dialect::Dialect;
use crate::ir::relax::{Binding, Block, Constant, Expr, Form, Function, Seq};
use crate::ir::tir::Clause;
use crate::ir::{Attr, Attrs, Definition, FuncType, LineId, Module, Naming, Origin, Type, Var, Why};
use crate::ops::relation::{self, Fit};
use crate::print;
use crate::syntax::relay::{Kind, Node, parse};
use crate::text::{TextRange, TextSize};

/// A Relay file. The range of an origin in it counts from its start.
#[derive(Default)]
pub struct File {
    pub module: Module,
    pub diagnostics: Vec<Diagnostic>,
    /// Every expression but a name, inner ones first.
    pub terms: Vec<Term>,
    pub names: Vec<Name>,
    /// What is not modelled, with what to call it.
    pub gaps: Vec<(TextRange, String)>,
    pub metadata: Option<TextRange>,
    /// It refers to constants that its metadata does not have.
    pub lacks_constants: bool,
}

pub struct Term {
    pub range: TextRange,
    /// A leaf, or a tuple of them.
    pub value: Expr,
    /// Where the statement or result starts that it is part of.
    pub statement: TextSize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Function,
    Parameter,
    Let,
    /// `%0 = ...` only names a node of the graph, which exists for as long as it is used.
    Node,
}

pub struct Name {
    pub role: Role,
    pub range: TextRange,
    /// Its statement or function.
    pub definition: TextRange,
    pub value: Expr,
    pub uses: Vec<TextRange>,
}

struct Reader<'a> {
    text: &'a str,
    /// It evaluates the Relax that an operator stands for.
    lowerer: Lowerer<'a>,
    file: File,
    line: LineId,
    /// For each text, the positions among the names that it has had in the open scopes.
    visible: FxHashMap<&'a str, Vec<usize>>,
    /// The texts that the open scopes have bound, in order.
    bound: Vec<&'a str>,
    bindings: Vec<Binding>,
    /// Every variable has a name of its own, by which an edit finds it after a pass.
    taken: FxHashSet<SmolStr>,
    statement: TextSize,
    free: Vec<Var>,
    constants: Vec<Arc<Constant>>,
    tables: serde_json::Value,
    is_version_4: bool,
}

pub fn lower(text: &str) -> File {
    let parsed = parse(text);
    let json = parsed.metadata.map_or("", |metadata| &text[metadata]);
    let lists = crate::table::read(json).unwrap_or_default();
    let constants =
        lists.into_iter().find_map(|(key, list)| list.filter(|_| key == "relay.Constant")).unwrap_or_default();
    let named = |(index, constant)| {
        Constant { reference: Some(format_smolstr!("meta[relay.Constant][{index}]")), ..constant }.into()
    };
    let mut reader = Reader {
        text,
        lowerer: Lowerer::new(Context::new(Env::empty(), Dialect::default()), Mode::Relax),
        file: File { metadata: parsed.metadata, ..File::default() },
        line: LineId::fresh(),
        visible: FxHashMap::default(),
        bound: Vec::new(),
        bindings: Vec::new(),
        taken: ["R", "T", "I", "cls", "metadata", "Module", "tvm"].into_iter().map(SmolStr::from).collect(),
        statement: TextSize::default(),
        free: Vec::new(),
        constants: constants.into_iter().enumerate().map(named).collect(),
        tables: if json.contains("relay.attrs.") {
            serde_json::from_str(json).unwrap_or_default()
        } else {
            Default::default()
        },
        is_version_4: parsed.root.child(Kind::Version).is_some_and(|version| text[version.range].contains("0.0.4")),
    };
    reader.prepare_operators();
    reader.module(&parsed.root);
    let mut file = reader.file;
    // A statement that could not be read may have bound any name, with any type.
    if let Some(first) = parsed.faults.iter().map(|fault| fault.range.start()).min() {
        file.diagnostics.retain(|found| found.range.end() < first);
    }
    file.diagnostics.extend(parsed.faults);
    if let Some(metadata) = parsed.metadata
        && let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(json)
    {
        let message = format!("the metadata is not valid JSON: {error}");
        file.diagnostics.push(Diagnostic::new(Rule::Syntax, TextRange::empty(metadata.start()), message));
    }
    file.diagnostics.sort_by_key(|found| found.range.start());
    file
}

impl<'a> Reader<'a> {
    fn text(&self, node: &Node) -> &'a str {
        &self.text[node.range]
    }

    fn origin(&self, node: &Node) -> Origin {
        Origin { line: Some(self.line), range: node.range }
    }

    fn report(&mut self, rule: Rule, node: &Node, message: String) -> Why {
        self.file.diagnostics.push(Diagnostic::new(rule, node.range, message));
        Why::Reported
    }

    /// A variable whose name is valid Python.
    fn variable(&mut self, hint: &str, ty: Type) -> Var {
        let mut stem: String = hint.trim_start_matches('%').replace(|letter| !crate::text::is_word(letter), "_");
        if !stem.starts_with(|first: char| first.is_alphabetic() || first == '_') || crate::syntax::is_keyword(&stem) {
            stem.insert(0, 'v');
        }
        let numbered = (self.taken.len()..).map(|number| format_smolstr!("{stem}_{number}"));
        let name = [SmolStr::from(&stem)]
            .into_iter()
            .chain(numbered)
            .find(|name| !self.taken.contains(name))
            .unwrap_or_default();
        self.taken.insert(name.clone());
        Var::new(name, ty, Naming::Written)
    }

    fn emit(&mut self, var: Var, value: Expr, node: &Node) -> Expr {
        self.bindings.push(Binding { var: var.clone(), value, form: Form::Plain, origin: self.origin(node) });
        Expr::Var(var)
    }

    fn define(&mut self, role: Role, name: &Node, definition: &Node, value: Expr) {
        self.file.names.push(Name { role, range: name.range, definition: definition.range, value, uses: Vec::new() });
        self.visible.entry(self.text(name)).or_default().push(self.file.names.len() - 1);
        self.bound.push(self.text(name));
    }

    fn scoped<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.bound.len();
        let result = read(self);
        for text in self.bound.split_off(outer) {
            self.visible.get_mut(text).map(Vec::pop);
        }
        result
    }

    fn module(&mut self, root: &Node) {
        let definitions = || root.children.iter().filter(|child| child.kind == Kind::Definition);
        for definition in definitions() {
            let Some(name) = definition.child(Kind::Global) else { continue };
            if self.visible.contains_key(self.text(name)) {
                self.report(Rule::Duplicate, name, format!("`{}` is defined twice", self.text(name)));
            }
            let ty = self.declared_type(definition);
            self.define(Role::Function, name, definition, Expr::global(self.text(name)[1..].into(), ty));
        }
        for (index, definition) in
            definitions().filter(|definition| definition.child(Kind::Global).is_some()).enumerate()
        {
            let name = SmolStr::from(&self.text[self.file.names[index].range][1..]);
            let function = self.function(definition, name.clone());
            self.file.names[index].value = Expr::global(name, function.ty());
            self.file.module.functions.push(Definition::Relax(function.into()));
        }
        if let Some(body) = root.child(Kind::Body) {
            let (seq, params) = (self.body(body), std::mem::take(&mut self.free));
            let function = self.finish(Function { params, ..self.empty_function("main".into(), seq, body) });
            self.file.module.functions.push(Definition::Relax(function.into()));
        }
        self.file.module.name = Some("Module".into());
    }

    /// How the functions before it know a function.
    fn declared_type(&mut self, function: &Node) -> Type {
        let params = function.children.iter().filter(|child| child.kind == Kind::Variable);
        let params =
            params.map(|param| self.annotation(param, false).unwrap_or(Type::Unknown(Why::Unmodelled))).collect();
        let ret = function.child(Kind::Returns).and_then(|returns| self.annotation(returns, false));
        FuncType { params: Some(params), ret: ret.unwrap_or(Type::Unknown(Why::Unmodelled)), pure: Some(true) }.into()
    }

    fn empty_function(&self, name: SmolStr, body: Seq, node: &Node) -> Function {
        Function {
            name,
            params: Vec::new(),
            body,
            ret: Type::Any,
            annotated_ret: None,
            pure: true,
            private: false,
            attrs: Clause::default(),
            origin: self.origin(node.child(Kind::Global).unwrap_or(node)),
            decorator: Origin::none(),
        }
    }

    fn finish(&self, function: Function) -> Function {
        Function { ret: relation::return_type(&function), ..function }
    }

    fn parameter(&mut self, variable: &Node) -> Option<Var> {
        let name = variable.child(Kind::Local)?;
        let ty = self.annotation(variable, true).unwrap_or(Type::Unknown(Why::Unmodelled));
        if ty.unknown().is_some() {
            self.file
                .gaps
                .push((variable.range, "a parameter whose type is not given, or is no tensor or tuple".into()));
        }
        let var = self.variable(self.text(name), ty);
        self.define(Role::Parameter, name, variable, Expr::Var(var.clone()));
        Some(var)
    }

    fn function(&mut self, node: &Node, name: SmolStr) -> Function {
        self.scoped(|reader| {
            let written = node.children.iter().filter(|child| child.kind == Kind::Variable);
            let params: Vec<Var> = written.filter_map(|param| reader.parameter(param)).collect();
            let body = match node.child(Kind::Body) {
                Some(body) => reader.body(body),
                None => Seq { blocks: Vec::new(), result: Clause::unwritten(reader.opaque(node, Why::Reported)) },
            };
            let annotated = node.child(Kind::Returns).and_then(|returns| {
                let ty = reader.annotation(returns, false)?;
                reader.check_annotation(returns, &ty, &body.result.value.ty()).then_some(ty)
            });
            let mut attrs = Attrs::default();
            for attribute in node.children.iter().filter(|child| child.kind == Kind::Attribute) {
                let [key, value] = &attribute.children[..] else { continue };
                let text = reader.text(value);
                attrs.set(reader.text(key), text.parse().map_or(Attr::Str(text.trim_matches('"').into()), Attr::Int));
            }
            let annotated_ret = annotated.filter(|ty| ty.unknown().is_none());
            reader.finish(Function {
                params,
                annotated_ret,
                attrs: Clause::unwritten(attrs),
                ..reader.empty_function(name, body, node)
            })
        })
    }

    /// Reports a type that no value of the inferred one can have.
    fn check_annotation(&mut self, holder: &Node, annotated: &Type, inferred: &Type) -> bool {
        let fits = relation::fit(annotated, inferred) != Fit::Never;
        if let Some(written) = holder.children.last().filter(|_| !fits) {
            let [annotated, inferred] = [annotated, inferred].map(print::relay::ty);
            self.report(
                Rule::AnnotationMismatch,
                written,
                format!("the annotation says {annotated}, but the value is {inferred}"),
            );
        }
        fits
    }

    fn body(&mut self, body: &Node) -> Seq {
        let outer = (std::mem::take(&mut self.bindings), self.statement);
        let result = self.statements(body);
        let bindings = std::mem::replace(&mut self.bindings, outer.0);
        self.statement = outer.1;
        let blocks = Vec::from_iter((!bindings.is_empty()).then(|| Block { bindings, ..Block::default() }));
        Seq { blocks, result: Clause { value: result, origin: self.origin(body.children.last().unwrap_or(body)) } }
    }

    /// Adds the bindings of a body to the open ones, and gives its result.
    fn statements(&mut self, body: &Node) -> Expr {
        self.scoped(|reader| {
            let mut result = None;
            for statement in &body.children {
                reader.statement = statement.range.start();
                match (statement.kind, &statement.children[..]) {
                    (Kind::Node, [name, .., value]) => {
                        let value = reader.named_expr(value, reader.text(name));
                        reader.define(Role::Node, name, statement, value);
                    }
                    (Kind::Let, [variable, .., value]) => reader.binding(statement, variable, value),
                    (Kind::Free, [variable]) => {
                        let var = reader.parameter(variable);
                        reader.free.extend(var);
                    }
                    (Kind::Effect, [value]) => drop(reader.expr(value)),
                    _ => result = Some(reader.expr(statement)),
                }
            }
            result.unwrap_or_else(|| reader.opaque(body, Why::Reported))
        })
    }

    fn binding(&mut self, statement: &Node, variable: &Node, value: &Node) {
        let Some(name) = variable.child(Kind::Local) else { return };
        let (hint, annotated) = (self.text(name), self.annotation(variable, false));
        if value.kind == Kind::Function {
            // It may call itself.
            let ty = self.declared_type(value);
            let var = self.variable(hint, ty);
            self.define(Role::Let, name, statement, Expr::Var(var.clone()));
            let (index, mut function) = (self.file.names.len() - 1, self.function(value, var.name.clone()));
            function.private = true;
            let is_recursive = !self.file.names[index].uses.is_empty();
            let var = if is_recursive { var } else { var.retyped(function.ty()) };
            self.file.names[index].value = self.emit(var, Expr::Func(function.into()), value);
            return;
        }
        let known = self.bindings.len();
        let mut result = self.named_expr(value, hint);
        let is_own = self.bindings[known..].last().is_some_and(|last| Some(&last.var) == result.as_var())
            && value.kind != Kind::Group;
        let inferred = result.ty();
        let ty = annotated
            .map(|ty| if self.check_annotation(variable, &ty, &inferred) { ty } else { Type::Unknown(Why::Reported) });
        match ty.filter(|ty| inferred.unknown().is_some() || ty.unknown() == Some(Why::Reported)) {
            Some(ty) => {
                let var = self.variable(hint, ty);
                result = self.emit(var, result, statement);
            }
            None if is_own => {}
            None => {
                let var = self.variable(hint, inferred);
                result = self.emit(var, result, statement);
            }
        }
        self.define(Role::Let, name, statement, result);
    }
}
