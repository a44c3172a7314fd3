//! The calls of a schedule script that find things and change nothing.

use super::{Handle, Path, Schedule, text};
use crate::analysis::Refusal;
use crate::ir::Origin;
use crate::ir::tir::Stmt;
use crate::lower::script::{Datum, Invocation};
use crate::text::nearest;

type Query = fn(&mut Schedule, &Invocation) -> Result<Datum, Refusal>;

pub const ALL: &[(&str, Query)] =
    &[("work_on", work_on), ("get_sblock", get_block), ("get_block", get_block), ("get_loops", get_loops)];

impl Schedule {
    /// The position of a kernel in the module. A lone function is called `main`.
    fn kernel_named(&self, name: &str) -> Result<usize, Refusal> {
        let is_named = |position: &usize| {
            self.module.functions[*position].name() == name || self.module.name.is_none() && name == "main"
        };
        let found = (0..self.module.functions.len()).find(is_named).filter(|position| self.kernel(*position).is_some());
        found.ok_or_else(|| Refusal::illegal(Origin::none(), format!("there is no kernel `{name}`")))
    }

    /// The kernel that a step means if it names none.
    fn default_kernel(&self) -> Result<usize, Refusal> {
        let kernels: Vec<usize> =
            (0..self.module.functions.len()).filter(|position| self.kernel(*position).is_some()).collect();
        match (self.working_on, &kernels[..]) {
            (Some(position), _) | (None, &[position]) => Ok(position),
            _ => self.kernel_named("main").map_err(|_| {
                Refusal::illegal(Origin::none(), "say which kernel is meant, with `sch.work_on(name)` or `func_name=`")
            }),
        }
    }
}

fn work_on(schedule: &mut Schedule, call: &Invocation) -> Result<Datum, Refusal> {
    let [name] = call.bind(["func_name"]).map_err(Refusal::misuse)?;
    schedule.working_on =
        Some(schedule.kernel_named(text(name).ok_or(Refusal::misuse("`work_on` needs a function's name"))?)?);
    Ok(Datum::NONE)
}

fn get_block(schedule: &mut Schedule, call: &Invocation) -> Result<Datum, Refusal> {
    let [name, function] = call.bind(["name", "func_name"]).map_err(Refusal::misuse)?;
    let name = text(name).ok_or_else(|| Refusal::misuse(format!("`{}` needs a block's name", call.name)))?;
    let position =
        text(function).map_or_else(|| schedule.default_kernel(), |function| schedule.kernel_named(function))?;
    let blocks = schedule
        .kernel(position)
        .map(|kernel| Path::all(kernel, position, |stmt| stmt.as_block().is_some()))
        .unwrap_or_default();
    let names = || blocks.iter().filter_map(|path| Some(path.stmt.as_block()?.name.as_str()));
    let kernel = &schedule.module.functions[position];
    let problem = match names().filter(|known| known == name).count() {
        1 => return Ok(schedule.add_handle(position, Handle::Block(name.clone()))),
        0 => format!(
            "no block `{name}`{}",
            nearest(name, names()).map_or(String::new(), |guess| format!("; did you mean `{guess}`?"))
        ),
        count => format!("{count} blocks named `{name}`"),
    };
    Err(Refusal::illegal(kernel.origin(), format!("`{}` has {problem}", kernel.name())))
}

fn get_loops(schedule: &mut Schedule, call: &Invocation) -> Result<Datum, Refusal> {
    let [block] = call.bind(["block"]).map_err(Refusal::misuse)?;
    let named = text(block)
        .map(|_| {
            get_block(
                schedule,
                &Invocation { positional: block.into_iter().cloned().collect(), keywords: Vec::new(), ..call.clone() },
            )
        })
        .transpose()?;
    let path = schedule.block_path(named.as_ref().or(block))?;
    Ok(Datum::List(
        path.scope_loops()
            .filter_map(Stmt::as_loop)
            .map(|outer| schedule.loop_handle(path.position, &outer.var))
            .collect(),
    ))
}
