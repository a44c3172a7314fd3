//! Prints TensorIR functions and statements.

use super::types::buffer_sizes;
use super::{Doc, Form, Printer, Row};
use crate::ir::tir::{
    Axis, AxisKind, Block, Branch, Clause, Loop, LoopKind, Param, PrimFunc, Range, Region, Scope, ScopeKind, Stmt,
    StmtKind,
};
use crate::ir::walk::uses_var;
use crate::ir::{Attr, Attrs, Buffer, Origin, PrimExpr, Type, Var, equal};

impl Printer<'_> {
    pub(super) fn prim_func(&mut self, function: &PrimFunc) -> Vec<Row> {
        self.in_relax = false;
        let keeps_handles = self.style.faithful || !self.style.dialect.ty;
        let mut matched = Vec::new();
        let mut sizes = Vec::new();
        for param in &function.params {
            match param {
                Param::Scalar(var) => drop(self.define(var)),
                Param::Buffer { buffer, handle: Some(handle) }
                    if keeps_handles && (self.style.faithful || buffer_sizes(buffer).next().is_some()) =>
                {
                    matched.push((buffer, handle));
                }
                Param::Buffer { buffer, .. } => sizes.extend(buffer_sizes(buffer)),
            }
        }
        let params = self.signature(sizes, |printer| {
            let param = |param: &Param| match param {
                Param::Buffer { buffer, .. } if !matched.iter().any(|(known, _)| *known == buffer) => {
                    Doc::ABSENT.assigned(printer.buffer(buffer), printer.buffer_annotation(buffer))
                }
                Param::Scalar(var) | Param::Buffer { handle: Some(var), .. } => {
                    Doc::ABSENT.assigned(printer.define(var), printer.ty(&var.ty))
                }
                Param::Buffer { .. } => Doc::ABSENT,
            };
            Doc::new(Form::Parameters, function.params.iter().map(param))
        });
        let ret = function.ret.as_ref().map_or(Doc::ABSENT, |ret| self.ty(ret));
        let attrs = self.function_attrs(&function.name, &function.attrs, self.t("func_attr"));
        let mut body = Vec::new();
        for (buffer, handle) in matched {
            let args = [vec![self.define(handle)], self.buffer_arguments(buffer, false)].concat();
            body.push(self.declaration(buffer, "match_buffer", args).floating());
        }
        match self.implicit_root(&function.body) {
            Some(root) => {
                let note = Form::Comment(format!("with {}(\"root\"):", super::render(&self.t("sblock"))).into());
                body.extend((!self.style.faithful).then(|| Doc::new(note, []).row(Origin::none())));
                self.block_buffers(root, &mut body);
                self.stmts(&root.body, &mut body);
            }
            None => self.stmts(&function.body, &mut body),
        }
        let body = attrs.into_iter().chain(std::mem::take(&mut self.prelude)).chain(body).collect();
        let private = function.private && (self.style.faithful || function.attrs.value.get("global_symbol").is_none());
        let flags = [("private", private), ("s_tir", function.schedulable && self.style.dialect.flagged)];
        let flags = flags.into_iter().filter(|(_, set)| *set).map(|(flag, _)| Doc::bool(true).named(flag)).collect();
        let name = self.function_name(&function.name, private, &function.attrs.value);
        vec![
            Doc::new(Form::Decorator, [self.t("prim_func").call_or_bare(flags)]).row(function.decorator),
            Doc::new(Form::Def, [name, params, ret]).row(function.origin).over(body),
        ]
    }

    /// TVM names a lone function by its public symbol, or else `main`.
    pub(super) fn function_name(&self, name: &str, private: bool, attrs: &Attrs) -> Doc {
        Doc::atom(match attrs.get("global_symbol").and_then(Attr::as_str) {
            _ if self.style.faithful || self.relax.in_module => name,
            Some(symbol) => symbol,
            None if private => "main",
            None => name,
        })
    }

    pub(super) fn function_attrs(&mut self, name: &str, attrs: &Clause<Attrs>, setter: Doc) -> Option<Row> {
        let mut shown = attrs.value.clone();
        let is_implied = |value: &Attr| !self.relax.in_module || value.as_str() == Some(name);
        shown.0.retain(|(key, value)| self.style.faithful || key != "global_symbol" || !is_implied(value));
        (!shown.is_empty()).then(|| setter.call([self.attrs(&shown)]).row(attrs.origin).floating())
    }

    /// The root block, if the parser would add it by itself.
    fn implicit_root<'s>(&self, body: &'s [Stmt]) -> Option<&'s Block> {
        let [only] = body else { return None };
        let root = only.as_block()?;
        if self.style.faithful {
            return (!only.origin.is_written()).then_some(root);
        }
        let has_regions = [&root.reads, &root.writes].into_iter().flatten().any(|regions| !regions.value.is_empty());
        let is_bare = root.axes.is_empty()
            && root.predicate.is_none()
            && root.annotations.value.is_empty()
            && root.matches.is_empty();
        (self.style.sugar
            && is_bare
            && !has_regions
            && root.init.is_none()
            && (!root.allocs.is_empty() || crate::ir::tir::needs_root(&root.body)))
        .then_some(root)
    }

    fn suite(&mut self, stmts: &[Stmt]) -> Vec<Row> {
        let mut rows = Vec::new();
        self.scoped(|printer| printer.stmts(stmts, &mut rows));
        if rows.is_empty() && !self.style.faithful {
            rows.push(self.t("evaluate").call([Doc::int(0)]).row(Origin::none()));
        }
        rows
    }

    fn stmts(&mut self, stmts: &[Stmt], rows: &mut Vec<Row>) {
        let mut rest = stmts;
        while let [stmt, after @ ..] = rest {
            rest = after;
            match (&stmt.kind, after.first().map(|next| &next.kind)) {
                (StmtKind::Alloc { buffer, .. }, Some(StmtKind::Store { buffer: target, value, .. }))
                    if buffer.is_scalar && buffer == target =>
                {
                    let (value, annotation) = (self.prim(value), self.ty(&Type::Prim(buffer.dtype)));
                    rows.push(value.assigned(self.buffer(buffer), annotation).row(stmt.origin));
                    rest = &after[1..];
                }
                _ => self.stmt(stmt, after.is_empty(), rows),
            }
        }
    }

    fn stmt(&mut self, stmt: &Stmt, is_last: bool, rows: &mut Vec<Row>) {
        let origin = stmt.origin;
        let head = match &stmt.kind {
            StmtKind::Store { buffer, indices, value } => {
                self.prim(value).assigned(self.element(buffer, indices), Doc::ABSENT)
            }
            StmtKind::Eval(value) => match self.prim(value) {
                call if matches!(
                    value.kind(),
                    Some(crate::ir::PrimKind::Intrinsic(..) | crate::ir::PrimKind::Call(..))
                ) =>
                {
                    call
                }
                other => self.t("evaluate").call([other]),
            },
            StmtKind::Bind { var, value } => {
                let (value, ty) = (self.prim(value), self.ty(&var.ty));
                value
                    .assigned(self.define(var), if self.style.dialect.flagged { self.t("let").index([ty]) } else { ty })
            }
            StmtKind::For(_) => return rows.push(self.scoped(|printer| printer.loops(stmt))),
            StmtKind::While { condition, body } => {
                return rows.push(Doc::new(Form::While, [self.prim(condition)]).row(origin).over(self.suite(body)));
            }
            StmtKind::If(branch) => return self.branch(Form::If, branch, origin, rows),
            StmtKind::Block(block) => return rows.push(self.scoped(|printer| printer.block(block, origin))),
            StmtKind::Alloc { buffer, .. } if buffer.is_scalar => {
                Doc::ABSENT.assigned(self.buffer(buffer), self.ty(&Type::Prim(buffer.dtype)))
            }
            StmtKind::Alloc { buffer, annotations } => return rows.push(self.allocation(buffer, annotations)),
            StmtKind::Decl(buffer) => {
                let args = self.buffer_arguments(buffer, false);
                return rows.push(self.declaration(buffer, "decl_buffer", args));
            }
            StmtKind::Scope(scope) => return self.scope(scope, origin, is_last, rows),
            StmtKind::Assert { condition, message } => {
                let message = match message {
                    Attr::List(parts) => Doc::new(Form::Tuple, parts.iter().map(|part| self.attr(part))),
                    other => self.attr(other),
                };
                Doc::new(Form::Assert, [self.prim(condition), message])
            }
            StmtKind::Return(value) => Doc::new(Form::Return, [self.prim(value)]),
            StmtKind::Break => Doc::atom("break"),
            StmtKind::Continue => Doc::atom("continue"),
            StmtKind::Opaque { code, body } => {
                let row = Doc::new(Form::Raw(code.text.clone()), []).row(origin);
                return rows.push(if code.text.ends_with(':') { row.over(self.suite(body)) } else { row });
            }
        };
        rows.push(head.row(origin));
    }

    fn declaration(&mut self, buffer: &Buffer, constructor: &str, args: Vec<Doc>) -> Row {
        self.t(constructor).call(args).assigned(self.buffer(buffer), Doc::ABSENT).row(buffer.origin)
    }

    fn allocation(&mut self, buffer: &Buffer, annotations: &Attrs) -> Row {
        let mut args = self.buffer_arguments(buffer, false);
        let mut constructor = "alloc_buffer".to_string();
        if self.style.dialect.flagged && matches!(buffer.scope.as_str(), "local" | "shared") {
            args.retain(|arg| arg.form != Form::Keyword("scope".into()));
            constructor = format!("alloc_{}", buffer.scope);
        }
        args.extend((!annotations.is_empty()).then(|| self.attrs(annotations).named("annotations")));
        self.declaration(buffer, &constructor, args)
    }

    fn branch(&mut self, form: Form, branch: &Branch, origin: Origin, rows: &mut Vec<Row>) {
        rows.push(Doc::new(form, [self.prim(&branch.condition)]).row(origin).over(self.suite(&branch.then)));
        let Some(otherwise) = &branch.otherwise else { return };
        match &otherwise.value[..] {
            [only]
                if let StmtKind::If(next) = &only.kind
                    && self.style.faithful
                    && only.origin.shares_line(otherwise.origin) =>
            {
                self.branch(Form::Elif, next, only.origin, rows)
            }
            body => rows.push(Doc::new(Form::Else, []).row(otherwise.origin).over(self.suite(body))),
        }
    }

    fn scope(&mut self, scope: &Scope, origin: Origin, is_last: bool, rows: &mut Vec<Row>) {
        let (call, target) = match &scope.kind {
            ScopeKind::Attr { node, key, value } => {
                (self.t("attr").call([self.attr(node), Doc::string(key), self.prim(value)]), None)
            }
            ScopeKind::Launch { var, tag, extent } => {
                (self.t("launch_thread").call([Doc::string(tag), self.prim(extent)]), Some(var))
            }
        };
        if is_last && (scope.is_open || !self.style.faithful) {
            rows.push(target.map_or(call.clone(), |var| call.assigned(self.define(var), Doc::ABSENT)).row(origin));
            return self.stmts(&scope.body, rows);
        }
        rows.push(self.scoped(|printer| {
            let target = target.map_or(Doc::ABSENT, |var| printer.define(var));
            Doc::new(Form::With, [call, target]).row(origin).over(printer.suite(&scope.body))
        }));
    }

    /// The loops from `first` inwards that one line can spell.
    fn grid<'s>(&self, first: &'s Stmt) -> Vec<&'s Loop> {
        let mut grid: Vec<&Loop> = first.as_loop().into_iter().collect();
        while let Some(last) = grid.last().filter(|last| self.style.sugar && last.is_plain())
            && let [only] = &last.body[..]
            && let Some(next) = only.as_loop().filter(|next| next.is_plain())
            && (!self.style.faithful || only.origin.line == first.origin.line)
            && !uses_var(&next.range.extent, |var| grid.iter().any(|outer| outer.var == *var))
        {
            grid.push(next);
        }
        grid
    }

    fn loops(&mut self, first: &Stmt) -> Row {
        let grid = self.grid(first);
        let iterable = match grid[..] {
            [only] => self.iterable(only),
            _ => self.t("grid").call(grid.iter().map(|inner| self.prim(&inner.range.extent)).collect::<Vec<_>>()),
        };
        let targets = Doc::new(Form::Targets, grid.iter().map(|inner| self.define(&inner.var)));
        self.loops.extend(grid.iter().map(|inner| (inner.var.clone(), inner.range.clone())));
        let body = self.suite(grid.last().map_or(&[], |innermost| &innermost.body));
        self.loops.truncate(self.loops.len() - grid.len());
        Doc::new(Form::For, [targets, iterable]).row(first.origin).over(body)
    }

    fn iterable(&mut self, inner: &Loop) -> Doc {
        let mut args = match inner.range.min.is_zero() && inner.step.is_none() {
            true => vec![self.prim(&inner.range.extent)],
            false => vec![self.prim(&inner.range.min), self.prim(&inner.range.end())],
        };
        let step = inner.step.as_ref().map(|step| self.prim(step));
        let callee = match &inner.kind {
            LoopKind::Serial if inner.annotations.is_empty() => {
                return Doc::atom("range").call(args.into_iter().chain(step));
            }
            LoopKind::Serial => "serial",
            LoopKind::Parallel => "parallel",
            LoopKind::Vectorized => "vectorized",
            LoopKind::Unrolled => "unroll",
            LoopKind::Thread(tag) => {
                args.push(Doc::string(tag).named("thread"));
                "thread_binding"
            }
        };
        args.extend((!inner.annotations.is_empty()).then(|| self.attrs(&inner.annotations).named("annotations")));
        self.t(callee).call(args.into_iter().chain(step.map(|step| step.named("step"))))
    }

    fn block(&mut self, block: &Block, origin: Origin) -> Row {
        let mut rows = Vec::new();
        self.axes(&block.axes, &mut rows);
        if let Some(predicate) = &block.predicate {
            rows.push(self.t("where").call([self.prim(&predicate.value)]).row(predicate.origin).floating());
        }
        for (setter, regions) in [("reads", &block.reads), ("writes", &block.writes)] {
            if let Some(regions) = regions {
                let listed: Vec<Doc> = regions.value.iter().map(|region| self.region(region)).collect();
                rows.push(self.t(setter).call(listed).row(regions.origin).floating());
            }
        }
        if !block.annotations.value.is_empty() {
            rows.push(
                self.t("sblock_attr")
                    .call([self.attrs(&block.annotations.value)])
                    .row(block.annotations.origin)
                    .floating(),
            );
        }
        self.block_buffers(block, &mut rows);
        if let Some(init) = &block.init {
            rows.push(
                Doc::new(Form::With, [self.t("init").call([]), Doc::ABSENT])
                    .row(init.origin)
                    .over(self.suite(&init.value))
                    .floating(),
            );
        }
        rows.extend(self.suite(&block.body));
        Doc::new(Form::With, [self.t("sblock").call([Doc::string(&block.name)]), Doc::ABSENT]).row(origin).over(rows)
    }

    fn block_buffers(&mut self, block: &Block, rows: &mut Vec<Row>) {
        for buffer in &block.allocs {
            let args = self.buffer_arguments(buffer, false);
            rows.push(self.declaration(buffer, "sblock_alloc_buffer", args).floating());
        }
        for matched in &block.matches {
            let args = [vec![self.region(&matched.source)], self.buffer_arguments(&matched.buffer, false)].concat();
            rows.push(self.declaration(&matched.buffer, "match_buffer", args).floating());
        }
    }

    fn region(&mut self, region: &Region) -> Doc {
        let name = self.buffer(&region.buffer);
        let range = |range: &Range| match range.extent.is_one() {
            true => self.prim(&range.min),
            false => Doc::new(Form::Slice, [self.prim(&range.min), self.prim(&range.end()), Doc::ABSENT]),
        };
        name.index(region.ranges.iter().map(range).collect::<Vec<_>>())
    }

    fn can_remap(&self, axis: &Axis) -> bool {
        let covers = |(var, range): &(Var, Range)| axis.value.as_var() == Some(var) && equal::same(range, &axis.domain);
        self.style.sugar
            && matches!(axis.kind, AxisKind::Spatial | AxisKind::Reduce)
            && (axis.remapped || !self.style.faithful)
            && self.loops.iter().any(covers)
    }

    fn axes(&mut self, axes: &[Axis], rows: &mut Vec<Row>) {
        let together = |one: &Axis, next: &Axis| {
            self.can_remap(one) && self.can_remap(next) && (!self.style.faithful || one.origin.line == next.origin.line)
        };
        for group in axes.chunk_by(together).collect::<Vec<_>>() {
            let values: Vec<PrimExpr> = group.iter().map(|axis| axis.value.clone()).collect();
            let call = match group {
                [only] => {
                    let domain = match only.domain.min.is_zero() {
                        true => self.prim(&only.domain.extent),
                        false => Doc::new(Form::Tuple, [self.prim(&only.domain.min), self.prim(&only.domain.end())]),
                    };
                    self.t(&format!("axis.{}", only.kind.name())).call([domain, self.prim(&only.value)])
                }
                _ => {
                    let kinds: String =
                        group.iter().map(|axis| if axis.kind == AxisKind::Spatial { 'S' } else { 'R' }).collect();
                    self.t("axis.remap").call([Doc::string(&kinds), Doc::new(Form::List, self.prims(&values))])
                }
            };
            let targets = Doc::new(Form::Targets, group.iter().map(|axis| self.define(&axis.var)));
            rows.push(call.assigned(targets, Doc::ABSENT).row(group[0].origin).floating());
        }
    }
}
