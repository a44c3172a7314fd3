//! Prints a whole module or function, with the imports that it needs.

use super::{Doc, Form, Printer, Row};
use crate::ir::{Definition, Module, Origin};

impl Printer<'_> {
    pub fn definition(&mut self, definition: &Definition) -> Vec<Row> {
        self.relax.start_function();
        let mut rows = self.scoped(|printer| match definition {
            Definition::Prim(function) => printer.prim_func(function),
            Definition::Relax(function) => printer.function(function, None),
            Definition::Opaque(_, code) => vec![Doc::new(Form::Raw(code.text.clone()), []).row(Origin::none())],
        });
        self.mark_row(definition, rows.last_mut());
        rows
    }

    pub(super) fn script(&mut self, module: &Module) -> String {
        let rows = self.module_rows(module);
        let body = self.rendered(&rows);
        self.header(&body) + &body
    }

    /// The statements that give a module its attributes and global infos.
    pub fn module_settings(&mut self, module: &Module) -> Vec<Row> {
        let mut rows = Vec::new();
        for (setter, attrs) in [("module_attrs", &module.attrs), ("module_global_infos", &module.global_infos)] {
            if !attrs.is_empty() {
                rows.push(
                    Doc::atom(format!("{}.{setter}", self.style.ir)).call([self.attrs(attrs)]).row(Origin::none()),
                );
            }
        }
        rows
    }

    pub(super) fn module_rows(&mut self, module: &Module) -> Vec<Row> {
        self.relax.in_module = module.name.is_some();
        self.names.reserve(["cls".into()]);
        let mut functions: Vec<&Definition> = module.functions.iter().collect();
        functions.sort_by_key(|function| {
            (
                function.name() == "main",
                !matches!(function, Definition::Prim(_)),
                matches!(function, Definition::Relax(_)),
                function.name(),
            )
        });
        let mut rows = self.module_settings(module);
        for function in functions {
            let known = self.type_vars.len();
            rows.extend(self.definition(function));
            self.type_vars[known..].sort();
        }
        if module.name.is_some() {
            let decorator = Doc::new(Form::Decorator, [Doc::atom(format!("{}.ir_module", self.style.ir))]);
            let class = Doc::new(Form::Class, [Doc::atom("Module")]).row(Origin::none()).over(rows);
            rows = vec![decorator.row(Origin::none()), class];
        }
        self.mark_row(module, rows.last_mut());
        rows
    }

    fn header(&mut self, body: &str) -> String {
        let mut seen = rustc_hash::FxHashSet::default();
        self.type_vars.retain(|name| seen.insert(name.clone()));
        let mut header = String::from(if self.type_vars.is_empty() { "" } else { "# from typing import TypeVar\n" });
        for (alias, namespace) in [("I", "ir"), ("T", self.style.dialect.tir_namespace()), ("R", "relax")] {
            let uses = |(at, _): (usize, &str)| {
                !body[..at].ends_with(|before: char| before.is_alphanumeric() || before == '_')
            };
            if body.match_indices(&format!("{alias}.")).any(uses) {
                header += &format!("# from tvm.script import {namespace} as {alias}\n");
            }
        }
        if body.contains(" @ Axis.") {
            header += "# from tvm.tirx.layout import Axis\n";
        }
        if !self.tabled_strings.is_empty() {
            header +=
                &format!("metadata = tvm.ir.load_json({})\n", crate::table::strings_literal(&self.tabled_strings));
        }
        header.push('\n');
        header + &self.type_vars.iter().map(|name| format!("{name} = TypeVar(\"{name}\")\n")).collect::<String>()
    }
}
