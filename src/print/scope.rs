//! Prints attribute scopes and thread launches.

use super::{Doc, Form, Printer, Row};
use crate::ir::tir::{DEVICE_ENTRY, HINT, PrimFunc, Scope, ScopeKind, Stmt, StmtKind};
use crate::ir::{Attr, Origin, Var};

impl Printer<'_> {
    pub(super) fn find_shared_threads(&mut self, function: &PrimFunc) {
        let mut launched = Vec::new();
        self.shared_threads.clear();
        let mut note = |stmt: &Stmt| {
            if let StmtKind::Scope(scope) = &stmt.kind
                && let ScopeKind::Launch { var, .. } = &scope.kind
            {
                if launched.contains(var) { &mut self.shared_threads } else { &mut launched }.push(var.clone());
            }
            false
        };
        function.body.iter().filter(|_| !self.style.faithful).any(|stmt| stmt.any(&mut note));
    }

    pub(super) fn scope(&mut self, scope: &Scope, origin: Origin, may_stay_open: bool, rows: &mut Vec<Row>) {
        let stays_open = may_stay_open && (scope.is_open || !self.style.faithful);
        let (mut body, mut target): (&[Stmt], Option<&Var>) = (&scope.body, None);
        let call = match &scope.kind {
            ScopeKind::Attr { key, .. } if key == DEVICE_ENTRY && self.style.faithful && stays_open => {
                self.t("device_entry").call([])
            }
            ScopeKind::Attr { node: Attr::Map(entries), key, .. } if key == HINT => {
                let argument = |(key, value): &(smol_str::SmolStr, Attr)| match key.as_str() {
                    "message" => self.attr(value),
                    _ => self.attr(value).named(key),
                };
                let args: Vec<Doc> = entries.0.iter().map(argument).collect();
                self.t("hint").call(args)
            }
            ScopeKind::Attr { node: Attr::Int(0), key, value } if self.style.dialect.flagged => {
                let mut entries = vec![Doc::new(Form::Entry, [Doc::string(key), self.prim(value)])];
                while let [only] = body
                    && let StmtKind::Scope(inner) = &only.kind
                    && let ScopeKind::Attr { node: Attr::Int(0), key, value } = &inner.kind
                    && (!self.style.faithful || only.origin.shares_line(origin))
                {
                    entries.push(Doc::new(Form::Entry, [Doc::string(key), self.prim(value)]));
                    body = &inner.body;
                }
                self.t("attr").call([Doc::new(Form::Dict, entries)])
            }
            ScopeKind::Attr { node, key, value } => {
                self.t("attr").call([self.attr(node), Doc::string(key), self.prim(value)])
            }
            ScopeKind::Launch { var, tag, extent } if self.shared_threads.contains(var) => {
                if !self.names.knows(var) {
                    let declaration =
                        self.t("env_thread").call([Doc::string(tag)]).assigned(self.define(var), Doc::ABSENT);
                    rows.push(declaration.row(Origin::none()));
                }
                self.t("launch_thread").call([self.define(var), self.prim(extent)])
            }
            ScopeKind::Launch { var, tag, extent } => {
                target = Some(var);
                self.t("launch_thread").call([Doc::string(tag), self.prim(extent)])
            }
        };
        if stays_open {
            rows.push(target.map_or(call.clone(), |var| call.assigned(self.define(var), Doc::ABSENT)).row(origin));
            return self.stmts(body, false, rows);
        }
        rows.push(self.scoped(|printer| {
            let target = target.map_or(Doc::ABSENT, |var| printer.define(var));
            Doc::new(Form::With, [call, target]).row(origin).over(printer.suite(body))
        }));
    }
}
