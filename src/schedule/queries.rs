//! The calls of a schedule script that find things and change nothing.

use super::args::Args;
use super::path::is_block;
use super::scope::Scope;
use super::trace::{listed, quoted};
use super::{Outcome, Path, Primitive, Schedule};
use crate::ir::invocation::Datum;
use crate::ir::tir::Stmt;
use crate::ir::{Definition, Origin};
use crate::text::nearest;
use crate::validate::Refusal;

pub const fn query(
    name: &'static str,
    params: &'static [&'static str],
    doc: &'static str,
    apply: fn(&mut Schedule, &Args) -> Outcome,
) -> Primitive {
    Primitive { name, doc, params, apply, offers: |_| Vec::new() }
}

pub const ALL: &[Primitive] = &[
    query("work_on", &["func_name"], "Picks the function that later steps mean.", work_on),
    query("get_sblock", &["name", "func_name"], "Finds a block by its name.", get_block),
    query("get_block", &["name", "func_name"], "The older name of `get_sblock`.", get_block),
    query("get_loops", &["block"], "Lists the loops around a block, outermost first.", |schedule, args| {
        let block = schedule.block_at(args, "block")?;
        Ok(schedule.handles_on(&block.scope_loops()))
    }),
    query(
        "get_child_blocks",
        &["block_or_loop"],
        "Lists the outermost blocks under a block or loop.",
        |schedule, args| {
            let parent = schedule.block_or_loop_at(args)?;
            Ok(schedule.handles_on(&parent.child_blocks()))
        },
    ),
    query("get_producers", &["block"], "Lists the blocks that write what a block uses.", |schedule, args| {
        let block = schedule.block_at(args, "block")?;
        Ok(schedule.handles_on(Scope::around(&block)?.producers(&block)))
    }),
    query("get_consumers", &["block"], "Lists the blocks that use what a block writes.", |schedule, args| {
        let block = schedule.block_at(args, "block")?;
        Ok(schedule.handles_on(Scope::around(&block)?.consumers(&block)))
    }),
    query("get_output_blocks", &["scope_block"], "Lists the blocks whose results outlive their scope.", output_blocks),
    query("enter_postproc", &[], "Marks where a tuner's postprocessing starts.", |_, _| Ok(Datum::NONE)),
];

/// The calls that a trace has no need of.
pub const UNRECORDED: &[&str] = &["work_on", "get", "seed"];

impl Schedule {
    fn is_kernel(&self, position: usize) -> bool {
        matches!(self.module.functions.get(position), Some(Definition::Prim(_)))
    }

    /// What a script calls the function at this position. A lone function is `main`.
    fn function_name(&self, position: usize) -> &str {
        self.module.functions.get(position).filter(|_| self.module.name.is_some()).map_or("main", |found| found.name())
    }

    fn kernel_named(&self, name: &str) -> Outcome<usize> {
        let is_named =
            |position: &usize| self.module.functions[*position].name() == name || self.function_name(*position) == name;
        let found = (0..self.module.functions.len()).find(is_named).filter(|position| self.is_kernel(*position));
        found.ok_or_else(|| Refusal::not_applicable(Origin::none(), format!("there is no kernel `{name}`")))
    }

    /// The kernel that a step means if it names none.
    fn default_kernel(&self) -> Outcome<usize> {
        let mut kernels = (0..self.module.functions.len()).filter(|position| self.is_kernel(*position));
        match (self.working_on, kernels.next(), kernels.next()) {
            (Some(position), ..) | (None, Some(position), None) => Ok(position),
            _ => self.kernel_named("main").map_err(|_| {
                Refusal::not_applicable(
                    Origin::none(),
                    "say which kernel is meant, with `sch.work_on(name)` or `func_name=`",
                )
            }),
        }
    }

    /// A handle on a statement of [`kernel`](Self::kernel). The trace gains the queries that find it, if there are any.
    pub fn pick(&mut self, path: &Path) -> Datum {
        let found = Address::of(path).and_then(|address| address.follow(self, path.position));
        found.unwrap_or_else(|| self.handle_on(path, &path.stmt))
    }
}

fn work_on(schedule: &mut Schedule, args: &Args) -> Outcome {
    schedule.working_on = Some(schedule.kernel_named(args.text("func_name")?)?);
    Ok(Datum::NONE)
}

fn get_block(schedule: &mut Schedule, args: &Args) -> Outcome {
    let name = args.text("name")?;
    let position = match args.get("func_name") {
        Some(_) => schedule.kernel_named(args.text("func_name")?)?,
        None => schedule.default_kernel()?,
    };
    let blocks = schedule.kernel(position).map(|kernel| Path::all(&kernel, position, is_block)).unwrap_or_default();
    let problem = match &blocks.iter().filter(|block| block.name() == name).collect::<Vec<_>>()[..] {
        [only] => {
            let handle = schedule.handle_on(only, &only.stmt);
            let recorded = args.clone().with("func_name", schedule.function_name(position).into());
            schedule.record(Args { step: "get_sblock", ..recorded }, &handle);
            return Ok(handle);
        }
        [] => {
            let guess = nearest(name, blocks.iter().map(Path::name));
            format!("no block `{name}`{}", guess.map_or(String::new(), |guess| format!("; did you mean `{guess}`?")))
        }
        several => format!("{} blocks named `{name}`", several.len()),
    };
    let kernel = &schedule.module.functions[position];
    Err(Refusal::not_applicable(kernel.origin(), format!("`{}` has {problem}", kernel.name())))
}

fn output_blocks(schedule: &mut Schedule, args: &Args) -> Outcome {
    fn collect(root: Path, found: &mut Vec<Path>) {
        let scope = Scope::of(root);
        for stage in &scope.stages {
            found.extend(scope.output(stage).map(|_| stage.clone()));
            collect(stage.clone(), found);
        }
    }

    let mut found = Vec::new();
    collect(schedule.block_at(args, "scope_block")?, &mut found);
    Ok(schedule.handles_on(&found))
}

/// The queries that lead a script to a loop or block.
pub enum Address {
    Named(String),
    /// An item of what a query lists for a block.
    Item(&'static str, Box<Address>, usize),
}

impl Address {
    /// There is none for a loop that holds no block.
    pub fn of(path: &Path) -> Option<Address> {
        let item = |query, of: &Path, among: &[Path]| {
            let index = among.iter().position(|other| other.stmt.is(&path.stmt))?;
            Some(Address::Item(query, Address::of(of)?.into(), index))
        };
        if !is_block(&path.stmt) {
            return path.child_blocks().iter().find_map(|block| item("get_loops", block, &block.scope_loops()));
        }
        let is_namesake = |stmt: &Stmt| stmt.as_block().is_some_and(|block| block.name == path.name());
        if Path::all(&path.model, path.position, is_namesake).len() == 1 {
            return Some(Address::Named(path.name().into()));
        }
        let scope = Scope::around(path).ok()?;
        item("get_child_blocks", &scope.root, &scope.stages)
    }

    /// `function` is left out where the module has only one.
    pub fn python(&self, function: Option<&str>) -> String {
        match self {
            Address::Named(name) => {
                format!("sch.get_sblock({})", listed([name.as_str()].into_iter().chain(function).map(quoted)))
            }
            Address::Item(query, of, index) => format!("sch.{query}({})[{index}]", of.python(function)),
        }
    }

    fn follow(&self, schedule: &mut Schedule, position: usize) -> Option<Datum> {
        match self {
            Address::Named(name) => {
                let function = schedule.function_name(position).into();
                schedule.step("get_sblock", [name.as_str().into(), function]).ok()
            }
            Address::Item(query, of, index) => {
                let block = of.follow(schedule, position)?;
                schedule.step(query, [block]).ok()?.items().get(*index).cloned()
            }
        }
    }
}
