//! The transformations on offer at the cursor. Listing them is cheap; the edit is made only for the one chosen.

use super::history::History;
use crate::frontend::Symbolic;
use crate::ir::invocation::Invocation;
use crate::ir::tir::Stmt;
use crate::ir::{Buffer, Definition};
use crate::passes::{self, Local, Pass};
use crate::rewrite::{self, Declined, Scheduled, Step};
use crate::schedule::menu::{self, Entry, Menu};
use crate::schedule::{Assume, Path};
use crate::text::{TextEdit, TextRange, TextSize, find_word, size};
use crate::validate::Refusal;
use crate::workspace::{Analysis, Member};

pub struct Action {
    /// Finds it again at its cursor, and stays as it is when titles are reworded. It starts with the title's name.
    pub id: String,
    /// TVM's name for the transformation, and what it will do here. Unique at its cursor.
    pub title: String,
    /// Why it cannot be done here, if that is known already.
    pub refusal: Option<Refusal>,
    site: usize,
    work: Work,
}

enum Work {
    Pass(&'static Pass),
    /// On the kernel at an offset alone.
    KernelPass(&'static Pass, TextSize),
    /// On the Relax bindings that a range selects.
    Local(&'static Local, TextRange),
    /// Of the index or the statement at an offset.
    Simplify(TextSize),
    /// Its loops and blocks are given by where they are written.
    Primitive(menu::Step<TextRange>, Assume),
    /// A schedule script with a `<placeholder>`.
    Prompt(String),
}

/// The most local come first. A definition with errors has none.
pub fn actions(analysis: &Analysis, offset: TextSize) -> Vec<Action> {
    listed(analysis, offset, |_| true)
}

/// Those for the Relax bindings that a range selects, and then those at its start.
pub fn actions_in(analysis: &Analysis, range: TextRange) -> Vec<Action> {
    selected(analysis, range).chain(actions(analysis, range.start())).collect()
}

/// Finds an action again, without trying the other transformations.
pub fn with_id(analysis: &Analysis, range: TextRange, id: &str) -> Option<Action> {
    let listed = listed(analysis, range.start(), |name| id.starts_with(name));
    selected(analysis, range).chain(listed).find(|action| action.id == id)
}

fn selected(analysis: &Analysis, range: TextRange) -> impl Iterator<Item = Action> {
    let action = move |(site, title, local): (usize, String, &'static Local)| Action {
        id: format!("{} here", local.name),
        title,
        refusal: None,
        site,
        work: Work::Local(local, range),
    };
    super::selection::offers(analysis, range).into_iter().map(action)
}

fn listed(analysis: &Analysis, offset: TextSize, is_wanted: impl Fn(&str) -> bool) -> Vec<Action> {
    let Some(site) = analysis
        .site_at(offset)
        .filter(|site| !analysis.definitions[*site].diagnostics().any(|found| found.is_error()))
    else {
        return Vec::new();
    };
    let actual = &analysis.definitions[site];
    let Some((index, definition)) =
        actual.member_at(offset).and_then(|index| Some((index, actual.members[index].unit.definition()?)))
    else {
        return Vec::new();
    };
    let module = actual.module();
    let seen = |symbolic| analysis.symbolic_member(site, index, &rewrite::assumptions(analysis, site, symbolic));
    // A step may rely on the constants, and then asserts them. A pass is offered only if it has no need to.
    let for_steps = seen(Symbolic::Unassertable);
    let for_passes = seen(Symbolic::Numbers);
    let function = (module.functions.len() > 1).then(|| definition.name().as_str());
    let action = |Entry { id, title, step, assumed, refusal }: Entry| {
        let work = match step.is_asked() {
            true => Work::Prompt(step.script(function)?),
            false => Work::Primitive(step.try_map(|path| for_steps.locate(path.stmt.origin))?, assumed),
        };
        Some(Action { id, title, refusal, site, work })
    };
    let mut actions: Vec<Action> = Vec::new();
    if let Some(Definition::Prim(kernel)) = for_steps.unit.definition() {
        if is_wanted("StmtSimplify")
            && let Some((_, what)) = rewrite::simplified_at(analysis, &for_passes, offset)
        {
            let title = format!("StmtSimplify: simplify {what}");
            actions.push(Action {
                id: "StmtSimplify here".into(),
                title,
                refusal: None,
                site,
                work: Work::Simplify(offset),
            });
        }
        let menu = Menu::new(kernel);
        let entries =
            pointed_at(analysis, &for_steps, &menu, offset).map(|(path, buffer)| menu.at(path, buffer, &is_wanted));
        actions.extend(entries.into_iter().flatten().filter_map(action));
    }
    let offer = |pass: &'static Pass| {
        let (definition, work) = match pass.is_for_kernels() {
            true => (for_passes.unit.definition()?, Work::KernelPass(pass, offset)),
            false => (definition, Work::Pass(pass)),
        };
        Some(Action {
            id: pass.name.into(),
            title: format!("{}: {}", pass.name, (pass.offer)(&module, definition)?),
            refusal: None,
            site,
            work,
        })
    };
    actions.extend(passes::ALL.iter().filter(|pass| is_wanted(pass.name)).filter_map(offer));
    actions
}

/// On a loop's line, the loop whose variable is nearest. On a block's header, the block. On the name of a buffer in a
/// statement, its block and that buffer.
fn pointed_at(analysis: &Analysis, member: &Member, menu: &Menu, offset: TextSize) -> Option<(Path, Option<Buffer>)> {
    let line = analysis.document.line_at(offset);
    let range = |stmt: &Stmt| {
        member.locate(stmt.origin).filter(|range| range.start() < line.end() && line.start() < range.end())
    };
    let distance = |path: &Path| range(&path.stmt).map(|range| range.start().max(offset) - range.end().min(offset));
    let path = menu.places(|stmt| range(stmt).is_some()).into_iter().min_by_key(distance)?;
    if path.stmt.as_loop().is_some() || path.stmt.as_block().is_some() {
        return Some((path, None));
    }
    let (block, text) = (path.up_to(path.scope_depth().checked_sub(1)?), analysis.document.slice(line));
    let is_pointed = |buffer: &&Buffer| {
        let mut starts = find_word(&text, &buffer.name).map(|start| line.start() + size(start));
        starts.any(|start| TextRange::at(start, size(buffer.name.len())).contains_inclusive(offset))
    };
    let own = block.stmt.as_block()?;
    let regions = [&own.reads, &own.writes].into_iter().flatten().flat_map(|regions| &regions.value);
    let buffer = regions.map(|region| &region.buffer).find(is_pointed)?.clone();
    Some((block, Some(buffer)))
}

impl Action {
    /// The script that the user must complete, if the action asks for an argument.
    pub fn prompt(&self) -> Option<&str> {
        if let Work::Prompt(script) = &self.work { Some(script) } else { None }
    }

    pub fn edits(&self, analysis: &Analysis) -> Result<Vec<TextEdit>, Declined> {
        self.remembered_edits(analysis, None)
    }

    /// The edits, which the history learns of if they are a schedule step's.
    pub fn remembered_edits(
        &self,
        analysis: &Analysis,
        history: Option<&mut History>,
    ) -> Result<Vec<TextEdit>, Declined> {
        let Scheduled { edits, trace, .. } = match &self.work {
            Work::Pass(pass) => {
                let call = Invocation { name: pass.name.into(), positional: Vec::new(), keywords: Vec::new() };
                return rewrite::run_steps(analysis, self.site, &[Step::Pass(call)]);
            }
            Work::Local(local, range) => return rewrite::run_on_selection(analysis, self.site, local, *range),
            Work::KernelPass(pass, offset) => return rewrite::run_on_kernel(analysis, self.site, pass, *offset),
            Work::Simplify(offset) => return rewrite::run_simplify_at(analysis, self.site, *offset),
            Work::Primitive(step, assumed) => rewrite::run_in_place(analysis, self.site, step, *assumed)?,
            Work::Prompt(script) => rewrite::run_schedule(analysis, self.site, script, Assume::Nothing)?,
        };
        if let Some(history) = history {
            history.remember(analysis, self.site, &edits, trace);
        }
        Ok(edits)
    }
}
