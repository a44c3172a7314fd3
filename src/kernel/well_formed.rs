//! The rules that TVM checks on a finished kernel:
//!
//! - a block with axes uses no loop variable from outside it;
//! - every variable and buffer is used where something defines it;
//! - the regions that a block leaves out can be inferred, and mention nothing that is local to it.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smol_str::SmolStr;

use crate::diagnostic::Rule;
use crate::ir::tir::{Block, Param, PrimFunc, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, for_each_use};
use crate::ir::{Buffer, Opaque, Origin, PrimExpr, PrimKind, Symbol, Var};

/// The rules to apply beyond those that hold even with `check_well_formed=False`.
#[derive(Clone, Copy)]
pub struct Checks {
    pub loop_vars: bool,
    pub vars: bool,
    pub buffers: bool,
}

pub struct Violation {
    pub rule: Rule,
    /// The statement that mentions `name`.
    pub origin: Origin,
    pub name: SmolStr,
    pub message: String,
    pub related: Option<(Origin, &'static str)>,
}

/// The first violation for each variable and buffer.
pub fn violations(function: &PrimFunc, checks: Checks) -> Vec<Violation> {
    let mut verifier = Verifier {
        checks,
        schedulable: function.schedulable,
        vars: IndexMap::default(),
        buffers: IndexMap::default(),
        blocks: Vec::new(),
        origin: function.origin,
        excused: Vec::new(),
        found: Vec::new(),
    };
    for param in &function.params {
        match param {
            Param::Scalar(var) => _ = verifier.vars.insert(var.clone(), None),
            Param::Buffer { buffer, handle } => {
                verifier.vars.extend(handle.iter().map(|handle| (handle.clone(), None)));
                verifier.pattern(buffer, Owner::Function);
            }
        }
    }
    verifier.body(&function.body);
    verifier.found
}

/// What gives a buffer its memory, with the number of blocks around that.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Function,
    Block(usize),
    Statement(usize),
}

#[derive(Clone, Copy)]
struct OpenBlock {
    origin: Origin,
    has_axes: bool,
    has_init: bool,
    infers_reads: bool,
    infers_writes: bool,
}

struct Verifier {
    checks: Checks,
    schedulable: bool,
    /// What is in scope. A loop variable has the number of blocks around its loop.
    vars: IndexMap<Var, Option<usize>, FxBuildHasher>,
    buffers: IndexMap<Buffer, Owner, FxBuildHasher>,
    blocks: Vec<OpenBlock>,
    origin: Origin,
    /// Reported already, or mentioned by unknown code, which may have defined it.
    excused: Vec<Symbol>,
    found: Vec<Violation>,
}

fn parts(buffer: &Buffer) -> impl Iterator<Item = &PrimExpr> {
    buffer.dims().iter().chain(&buffer.strides).chain(&buffer.elem_offset).chain(&buffer.data)
}

impl Verifier {
    fn report(&mut self, rule: Rule, symbol: Symbol, message: &str, related: Option<(Origin, &'static str)>) {
        if !self.excused.contains(&symbol) {
            let name = symbol.name().clone();
            self.found.push(Violation {
                rule,
                origin: self.origin,
                message: format!("`{name}` {message}"),
                name,
                related,
            });
            self.excused.push(symbol);
        }
    }

    /// Defines a buffer that is bound to existing memory, which gives the variables in its shape their values.
    fn pattern(&mut self, buffer: &Buffer, owner: Owner) {
        for size in parts(buffer).filter(|size| size.as_int().is_none()) {
            for_each_use(size, |symbol| match symbol {
                Symbol::Var(var) => _ = self.vars.entry(var).or_default(),
                Symbol::Buffer(_) | Symbol::Global(_) => {}
            });
        }
        self.buffers.entry(buffer.clone()).or_insert(owner);
    }

    /// Checks what a declaration needs, but for its layout and address, which TVM does not look into.
    fn sizes(&mut self, buffer: &Buffer) {
        self.aside(|verifier| parts(buffer).for_each(|part| drop(verifier.prim(part))));
    }

    fn owner(&self, buffer: &Buffer) -> Option<Owner> {
        self.buffers.get(buffer).copied()
    }

    /// The innermost block, if TVM infers a region for it.
    fn inferring(&self) -> Option<OpenBlock> {
        self.blocks.last().copied().filter(|block| self.schedulable && (block.infers_reads || block.infers_writes))
    }

    fn access(&mut self, buffer: &Buffer, is_write: bool) {
        let depth = self.blocks.len();
        // An outermost block gets no regions, and a reduction does not read what it writes.
        let is_inferred = |block: &OpenBlock| {
            depth > 1 && if is_write { block.infers_writes } else { block.infers_reads && !block.has_init }
        };
        if self.checks.buffers
            && self.owner(buffer) == Some(Owner::Statement(depth))
            && self.inferring().is_some_and(|block| is_inferred(&block))
        {
            let message = match buffer.is_scalar {
                true => "is a mutable scalar in a block whose regions are inferred; annotate it with `T.let`",
                false => "is declared in a block whose regions are inferred; spell out `T.reads` and `T.writes`",
            };
            let statement = std::mem::replace(&mut self.origin, buffer.origin);
            self.report(Rule::LocalInRegion, Symbol::Buffer(buffer.clone()), message, None);
            self.origin = statement;
        }
    }

    /// A use of a buffer's memory that does not say which part is read or written.
    fn pointer(&mut self, buffer: &Buffer) {
        if let Some(block) = self.inferring()
            && self.owner(buffer).is_some_and(|owner| match owner {
                Owner::Function => true,
                Owner::Block(depth) => depth < self.blocks.len(),
                Owner::Statement(_) => self.checks.buffers,
            })
        {
            let message = "is used through its pointer, so this block needs both `T.reads` and `T.writes`";
            self.report(
                Rule::OpaqueAccess,
                Symbol::Buffer(buffer.clone()),
                message,
                Some((block.origin, "the block starts here")),
            );
        }
    }

    /// Walks what is no part of the regions that the innermost block infers.
    fn aside(&mut self, walk: impl FnOnce(&mut Self)) {
        let schedulable = std::mem::take(&mut self.schedulable);
        walk(self);
        self.schedulable = schedulable;
    }

    fn at(&mut self, origin: Origin, node: &impl Node) {
        self.origin = if origin.is_written() { origin } else { self.origin };
        node.walk(self);
    }

    fn block(&mut self, block: &Block, origin: Origin) {
        self.aside(|verifier| {
            block.axes.iter().for_each(|axis| verifier.at(axis.origin, &axis.value));
            block.predicate.iter().for_each(|predicate| {
                // It may name the axes too.
                verifier.vars.extend(block.axes.iter().map(|axis| (axis.var.clone(), None)));
                verifier.at(predicate.origin, &predicate.value);
            });
        });
        self.vars.extend(block.axes.iter().map(|axis| (axis.var.clone(), None)));
        let loop_vars = std::mem::take(&mut self.checks.loop_vars);
        self.aside(|verifier| block.axes.iter().for_each(|axis| verifier.at(axis.origin, &axis.domain)));
        for buffer in &block.allocs {
            self.origin = buffer.origin;
            self.sizes(buffer);
            self.buffers.entry(buffer.clone()).or_insert(Owner::Block(self.blocks.len() + 1));
        }
        self.checks.loop_vars = loop_vars;
        let infers = |regions: &Option<_>| origin.is_written() && regions.is_none();
        self.blocks.push(OpenBlock {
            origin,
            has_axes: !block.axes.is_empty(),
            has_init: block.init.is_some(),
            infers_reads: infers(&block.reads),
            infers_writes: infers(&block.writes),
        });
        self.aside(|verifier| {
            for matched in &block.matches {
                verifier.at(matched.buffer.origin, &matched.source);
                let is_own = verifier.owner(&matched.source.buffer) == Some(Owner::Block(verifier.blocks.len()));
                verifier.pattern(
                    &matched.buffer,
                    if is_own { Owner::Block(verifier.blocks.len()) } else { Owner::Function },
                );
            }
            [&block.reads, &block.writes]
                .into_iter()
                .flatten()
                .for_each(|regions| verifier.at(regions.origin, &regions.value));
        });
        block.init.iter().for_each(|init| drop(self.body(&init.value)));
        self.body(&block.body);
        self.blocks.pop();
    }

    fn scoped(&mut self, walk: impl FnOnce(&mut Self)) {
        let (vars, buffers) = (self.vars.len(), self.buffers.len());
        walk(self);
        self.vars.truncate(vars);
        self.buffers.truncate(buffers);
    }
}

impl Walker for Verifier {
    fn body(&mut self, body: &[Stmt]) -> Option<Vec<Stmt>> {
        self.scoped(|verifier| body.iter().for_each(|stmt| drop(verifier.stmt(stmt))));
        None
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        self.origin = stmt.origin;
        match &stmt.kind {
            StmtKind::Block(block) => self.scoped(|verifier| verifier.block(block, stmt.origin)),
            StmtKind::For(inner) => self.scoped(|verifier| {
                // The origin of a loop is only its variable.
                verifier.origin.range = crate::text::TextRange::default();
                inner.range.walk(verifier);
                inner.step.walk(verifier);
                verifier.vars.insert(inner.var.clone(), Some(verifier.blocks.len()));
                verifier.body(&inner.body);
            }),
            StmtKind::Scope(scope) if let ScopeKind::Attr { value, .. } = &scope.kind => {
                value.walk(self);
                self.body(&scope.body);
            }
            StmtKind::Scope(_) => self.scoped(|verifier| drop(stmt.descend(verifier))),
            // Nothing is known of the blocks that unknown code may open.
            StmtKind::Opaque { .. } => self.aside(|verifier| drop(stmt.descend(verifier))),
            StmtKind::If(branch) if branch.condition.has_unknown_part() => {
                let loop_vars = std::mem::take(&mut self.checks.loop_vars);
                self.aside(|verifier| drop(stmt.descend(verifier)));
                self.checks.loop_vars = loop_vars;
            }
            kind => {
                if let StmtKind::Store { buffer, .. } = kind {
                    self.access(buffer, true);
                }
                stmt.descend(self);
            }
        }
        None
    }

    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        match expr.kind() {
            Some(PrimKind::Load(buffer, _)) => self.access(buffer, false),
            Some(PrimKind::Data(buffer)) => self.pointer(buffer),
            Some(PrimKind::Intrinsic(name, args)) => match (name.as_str(), &args[..]) {
                ("tvm_access_ptr", [.., mask]) if mask.as_int() != Some(3) => {
                    self.aside(|verifier| drop(args.walk(verifier)));
                    return None;
                }
                ("Let", [_, PrimExpr::Var(var), _]) => _ = self.vars.insert(var.clone(), None),
                _ => {}
            },
            _ => {}
        }
        expr.descend(self)
    }

    fn var(&mut self, var: &Var) -> Option<Var> {
        match self.vars.get_key_value(var) {
            Some((_, Some(depth))) if self.checks.loop_vars => {
                let block = self.blocks[*depth..].iter().find(|block| block.has_axes)?;
                let message = "is a loop variable from outside this block; bind it to an axis and use that";
                self.report(
                    Rule::LoopVarInBlock,
                    Symbol::Var(var.clone()),
                    message,
                    Some((block.origin, "the block starts here")),
                );
            }
            None if self.checks.vars => {
                let message = "has no value here: no parameter, loop, axis or binding around this defines it";
                self.report(Rule::UndefinedVariable, Symbol::Var(var.clone()), message, None);
            }
            _ => {}
        }
        None
    }

    fn define(&mut self, var: &Var) -> Option<Var> {
        self.vars.insert(var.clone(), None);
        None
    }

    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        if self.checks.buffers && self.owner(buffer).is_none() {
            let (message, note) = match buffer.is_scalar {
                true => {
                    ("is a mutable scalar, which does not exist yet here; annotate it with `T.let`", "it is made here")
                }
                false => ("has no memory here; declare it with `T.decl_buffer` or allocate it", "it is described here"),
            };
            self.report(Rule::UndefinedVariable, Symbol::Buffer(buffer.clone()), message, Some((buffer.origin, note)));
        }
        None
    }

    fn define_buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.sizes(buffer);
        self.buffers.entry(buffer.clone()).or_insert(Owner::Statement(self.blocks.len()));
        None
    }

    fn opaque(&mut self, code: &Opaque) {
        self.excused.extend(code.uses.iter().cloned());
    }
}
