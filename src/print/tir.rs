//! Prints TensorIR functions and statements.

use super::{Doc, Form, Printer, Row};
use crate::ir::tir::{
    Axis, AxisKind, Block, Branch, Clause, Loop, LoopKind, PERSISTENT, Param, PrimFunc, Range, Region, Stmt, StmtKind,
};
use crate::ir::walk::{any_prim, used_vars, uses_var};
use crate::ir::{Attr, Attrs, DType, Naming, Origin, PrimExpr, PrimKind, Type, Var, equal};

impl Printer<'_> {
    pub(super) fn prim_func(&mut self, function: &PrimFunc) -> Vec<Row> {
        self.in_relax = false;
        self.in_tirx = !function.schedulable && !self.style.faithful;
        self.find_shared_threads(function);
        let (mut body, mut matches) = (Vec::new(), Vec::new());
        let params = self.parameters(function, &mut body, &mut matches);
        let ret = function.ret.as_ref().map_or(Doc::ABSENT, |ret| self.kernel_type(ret));
        body.extend(self.function_attrs(&function.name, &function.attrs, self.t("func_attr")));
        if self.style.faithful && !function.origin.is_written() {
            let mut sizes =
                used_vars(&function.buffers().flat_map(|buffer| buffer.dims()).cloned().collect::<Vec<_>>());
            let is_param =
                |size: &Var| function.params.iter().any(|param| matches!(param, Param::Scalar(var) if var == size));
            sizes.retain(|size| size.naming != Naming::Generic && !is_param(size));
            body.extend(self.declarations(sizes).into_iter().map(Row::floating));
        }
        body.append(&mut matches);
        match self.implicit_root(&function.body) {
            Some(root) => {
                let note = Form::Comment(format!("with {}(\"root\"):", super::render(&self.t("sblock"))).into());
                body.extend((!self.style.faithful).then(|| Doc::new(note, []).row(Origin::none())));
                self.block_buffers(root, &mut body);
                self.stmts(&root.body, true, &mut body);
            }
            None => self.stmts(&function.body, true, &mut body),
        }
        self.in_tirx = false;
        let private = function.private && (self.style.faithful || function.attrs.value.get("global_symbol").is_none());
        let flags = [
            ("private", private),
            ("s_tir", function.schedulable && self.style.dialect.flagged),
            ("persistent", function.attrs.value.flag(PERSISTENT)),
        ];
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
        let is_implied = |value: &Attr| !self.relax.in_module || value.as_str() == Some(name);
        let is_hidden = |(key, value): &&(smol_str::SmolStr, Attr)| {
            key == PERSISTENT || !self.style.faithful && key == "global_symbol" && is_implied(value)
        };
        let hidden: Vec<Doc> = attrs.value.0.iter().filter(is_hidden).map(|(key, _)| Doc::string(key)).collect();
        let mut shown = self.attrs(&attrs.value);
        shown.parts.retain(|entry| !hidden.contains(&entry.parts[0]));
        (!shown.parts.is_empty()).then(|| setter.call([self.marked(attrs, shown)]).row(attrs.origin).floating())
    }

    /// The root block, if the parser would add it by itself.
    fn implicit_root<'s>(&self, body: &'s [Stmt]) -> Option<&'s Block> {
        let [only] = body else { return None };
        let root = only.as_block()?;
        if self.style.faithful {
            let is_implied = !root.allocs.is_empty() || crate::ir::tir::needs_root(&root.body);
            return (!only.origin.is_written() && is_implied && root.annotations.value.is_empty()).then_some(root);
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

    pub(super) fn suite(&mut self, stmts: &[Stmt]) -> Vec<Row> {
        let mut rows = Vec::new();
        let in_header = std::mem::take(&mut self.lets);
        self.scoped(|printer| printer.stmts(stmts, false, &mut rows));
        self.lets = in_header;
        rows
    }

    /// The statements of one body. In the function's own, a variable that nothing binds is declared before its use.
    pub(super) fn stmts(&mut self, stmts: &[Stmt], is_outermost: bool, rows: &mut Vec<Row>) {
        // TVM drops `T.evaluate(0)` wherever something else is left.
        let is_shown =
            |stmt: &&Stmt| self.style.faithful || !matches!(&stmt.kind, StmtKind::Eval(value) if value.is_zero());
        let shown: Vec<&Stmt> = stmts.iter().filter(is_shown).collect();
        if shown.is_empty() && !self.style.faithful {
            let zero = if let [only] = stmts
                && let StmtKind::Eval(zero @ PrimExpr::Int(_, DType::INT32)) = &only.kind
            {
                self.prim(zero)
            } else {
                Doc::int(0)
            };
            rows.push(self.t("evaluate").call([zero]).row(Origin::none()));
        }
        let mut rest = &shown[..];
        while let [stmt, after @ ..] = rest {
            rest = after;
            let first_row = rows.len();
            match (&stmt.kind, after.first()) {
                (StmtKind::Alloc { buffer, .. }, Some(next))
                    if let StmtKind::Store { buffer: target, value, .. } = &next.kind
                        && buffer == target
                        && self.is_annotated_scalar(buffer)
                        && (!self.style.faithful || stmt.origin.line == next.origin.line)
                        && !any_prim(
                            value,
                            |part| matches!(part.kind(), Some(PrimKind::Load(read, _)) if read == buffer),
                        ) =>
                {
                    let (value, annotation) = (self.prim(value), self.ty(&Type::Prim(buffer.dtype)));
                    rows.push(value.assigned(self.buffer(buffer), annotation).row(stmt.origin));
                    rest = &after[1..];
                }
                _ => self.stmt(stmt, if self.style.faithful { after.is_empty() } else { shown.len() == 1 }, rows),
            }
            let own = rows[first_row..].iter().position(|row| row.line == stmt.origin.line).unwrap_or(0);
            self.mark_row(*stmt, rows.get_mut(first_row + own));
            rows.splice(first_row..first_row, std::mem::take(&mut self.lets));
            if is_outermost {
                rows.splice(first_row..first_row, std::mem::take(&mut self.prelude));
            }
        }
    }

    /// `may_stay_open` says that a scope can be written as a call that covers the rest of the suite.
    fn stmt(&mut self, stmt: &Stmt, may_stay_open: bool, rows: &mut Vec<Row>) {
        let origin = stmt.origin;
        let head = match &stmt.kind {
            StmtKind::Store { buffer, indices, value } => {
                self.prim(value).assigned(self.element(buffer, indices, true), Doc::ABSENT)
            }
            StmtKind::Eval(value) => match (value.kind(), self.prim(value)) {
                (Some(PrimKind::Call(..)), call) => call,
                // The capitalised names are nodes of their own, and not calls.
                (Some(PrimKind::Intrinsic(name, _)), call)
                    if call.form == Form::Call
                        && !matches!(name.as_str(), "Select" | "Ramp" | "Broadcast" | "Shuffle" | "Let") =>
                {
                    call
                }
                (_, other) => self.t("evaluate").call([other]),
            },
            StmtKind::Ids { vars, call } => {
                let call = self.prim(call);
                call.assigned(Doc::new(Form::Targets, vars.iter().map(|var| self.define(var))), Doc::ABSENT)
            }
            StmtKind::Bind { var, value } => {
                let (value, ty) = (self.prim(value), self.kernel_type(&var.ty));
                let annotation = match (self.style.dialect.flagged, var.dtype().is_unknown()) {
                    (true, true) => self.t("let"),
                    (true, false) => self.t("let").index([ty]),
                    (false, true) => Doc::ABSENT,
                    (false, false) => ty,
                };
                value.assigned(self.define(var), annotation)
            }
            StmtKind::For(_) => return rows.push(self.scoped(|printer| printer.loops(stmt))),
            StmtKind::While { condition, body } => {
                return rows.push(Doc::new(Form::While, [self.prim(condition)]).row(origin).over(self.suite(body)));
            }
            StmtKind::If(branch) => return self.branch(Form::If, branch, origin, rows),
            StmtKind::Block(block) => return rows.push(self.scoped(|printer| printer.block(block, origin))),
            StmtKind::Alloc { buffer, annotations } => {
                let row = self.allocation(buffer, annotations, rows);
                return rows.push(row);
            }
            StmtKind::Decl(buffer) => {
                let row = self.view(buffer, rows);
                return rows.push(row);
            }
            StmtKind::Scope(scope) => return self.scope(scope, origin, may_stay_open, rows),
            StmtKind::Assert { condition, message } => {
                let message = match message {
                    Attr::List(parts) => Doc::new(Form::Tuple, parts.iter().map(|part| self.attr(part))),
                    other => self.attr(other),
                };
                Doc::new(Form::Assert, [self.prim(condition), message])
            }
            StmtKind::Return(value) => Doc::new(Form::Return, [self.prim(value)]),
            StmtKind::Break if self.style.faithful => Doc::atom("break"),
            StmtKind::Continue if self.style.faithful => Doc::atom("continue"),
            StmtKind::Break => self.t("break_loop").call([]),
            StmtKind::Continue => self.t("continue_loop").call([]),
            // Only the first line of a function that is no macro is kept.
            StmtKind::Opaque { code, .. } if !self.style.faithful && code.text.starts_with("def ") => {
                Doc::new(Form::Raw(format!("{}: ...", code.text).into()), [])
            }
            StmtKind::Opaque { code, body } => {
                let row = Doc::new(Form::Raw(code.text.clone()), []).row(origin);
                return rows.push(if code.text.ends_with(':') { row.over(self.suite(body)) } else { row });
            }
        };
        rows.push(head.row(origin));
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
        let mut targets = Doc::new(Form::Targets, grid.iter().map(|inner| self.define(&inner.var)));
        for (inner, target) in grid.iter().zip(&mut targets.parts).skip(1) {
            self.mark(*inner, target);
        }
        self.loops.extend(grid.iter().map(|inner| (inner.var.clone(), inner.range.clone())));
        let body = self.suite(grid.last().map_or(&[], |innermost| &innermost.body));
        self.loops.truncate(self.loops.len() - grid.len());
        Doc::new(Form::For, [targets, iterable]).row(first.origin).over(body)
    }

    fn iterable(&mut self, inner: &Loop) -> Doc {
        let mut args = match inner.range.min.is_zero() && inner.step.is_none() {
            true => vec![self.prim(&inner.range.extent)],
            false => self.bounds(&inner.range).into(),
        };
        let step = inner.step.as_ref().map(|step| self.prim(step));
        let callee = match &inner.kind {
            LoopKind::Serial if inner.annotations.is_empty() => {
                return self.marked(&inner.kind, Doc::atom("range")).call(args.into_iter().chain(step));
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
        args.extend(match &inner.annotations.0[..] {
            [] => None,
            [(key, value)] if self.style.dialect.flagged && callee == "serial" && key == "pragma_unroll" => {
                Some(self.attr(value).named("unroll"))
            }
            [(key, Attr::Bool(true))]
                if self.style.dialect.flagged && callee == "serial" && key == "disable_unroll" =>
            {
                Some(Doc::bool(false).named("unroll"))
            }
            _ => Some(self.attrs(&inner.annotations).named("annotations")),
        });
        self.marked(&inner.kind, self.t(callee)).call(args.into_iter().chain(step.map(|step| step.named("step"))))
    }

    fn block(&mut self, block: &Block, origin: Origin) -> Row {
        let mut rows = Vec::new();
        self.axes(&block.axes, &mut rows);
        if let Some(predicate) = &block.predicate {
            rows.push(self.t("where").call([self.prim(&predicate.value)]).row(predicate.origin).floating());
        }
        for (setter, regions) in [("reads", &block.reads), ("writes", &block.writes)] {
            if let Some(regions) = regions {
                self.declare_inner_buffers(&regions.value, &mut rows);
                let listed: Vec<Doc> = regions.value.iter().map(|region| self.region(region)).collect();
                rows.push(self.marked(regions, self.t(setter).call(listed)).row(regions.origin).floating());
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
        let head = Doc::new(Form::With, [self.t("sblock").call([Doc::string(&block.name)]), Doc::ABSENT]);
        self.marked(block, head).row(origin).over(rows)
    }

    /// An inferred region may depend on a buffer that the block allocates further down. TVM declares that first.
    fn declare_inner_buffers(&mut self, regions: &[Region], rows: &mut Vec<Row>) {
        let mut loaded = Vec::new();
        for region in regions.iter().filter(|_| !self.style.faithful) {
            any_prim(region, |part| {
                if let Some(PrimKind::Load(buffer, _)) = part.kind() {
                    loaded.push(buffer.clone());
                }
                false
            });
        }
        for buffer in loaded {
            if !self.names.knows_buffer(&buffer) {
                let row = self.declare(&buffer, "Buffer", rows, |_| {});
                rows.push(row.floating());
            }
        }
    }

    fn block_buffers(&mut self, block: &Block, rows: &mut Vec<Row>) {
        for buffer in &block.allocs {
            let row = self.declare(buffer, "sblock_alloc_buffer", rows, |_| {});
            rows.push(row.floating());
        }
        for matched in &block.matches {
            let source = self.region(&matched.source);
            self.matched(&matched.buffer, source, rows);
        }
    }

    pub(super) fn region(&mut self, region: &Region) -> Doc {
        let name = self.whole_buffer(&region.buffer);
        let range = |range: &Range| match range.extent.is_one() {
            true => self.prim(&range.min),
            false => Doc::new(Form::Slice, self.bounds(range)).with([Doc::ABSENT]),
        };
        let doc = name.index(region.ranges.iter().map(range).collect::<Vec<_>>());
        self.marked(region, doc)
    }

    /// A region as an argument, where it needs a slice so as not to be read as an element.
    pub(super) fn sliced_region(&mut self, region: &Region) -> Doc {
        let mut doc = self.region(region);
        if let (Some(last), Some(index)) = (region.ranges.last(), doc.parts.last_mut())
            && region.ranges.iter().all(|range| range.extent.is_one())
        {
            *index = Doc::new(Form::Slice, self.bounds(last)).with([Doc::ABSENT]);
        }
        doc
    }

    /// Its first value, and one past its last.
    fn bounds(&mut self, range: &Range) -> [Doc; 2] {
        let end = self.prim(&range.end());
        [self.prim(&range.min), self.marked(&range.extent, end)]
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
            let call = match group {
                [only] => {
                    let domain = match only.domain.min.is_zero() {
                        true => self.prim(&only.domain.extent),
                        false => Doc::new(Form::Tuple, self.bounds(&only.domain)),
                    };
                    self.marked(&only.kind, self.t(&format!("axis.{}", only.kind.name())))
                        .call([domain, self.prim(&only.value)])
                }
                _ => {
                    let kinds: String =
                        group.iter().map(|axis| if axis.kind == AxisKind::Spatial { 'S' } else { 'R' }).collect();
                    let kinds = group.iter().fold(Doc::string(&kinds), |kinds, axis| self.marked(&axis.kind, kinds));
                    self.t("axis.remap")
                        .call([kinds, Doc::new(Form::List, group.iter().map(|axis| self.prim(&axis.value)))])
                }
            };
            let mut targets = Doc::new(Form::Targets, group.iter().map(|axis| self.define(&axis.var)));
            group.iter().zip(&mut targets.parts).for_each(|(axis, target)| self.mark(axis, target));
            rows.push(call.assigned(targets, Doc::ABSENT).row(group[0].origin).floating());
        }
    }
}
