//! A module or function as something to compare, with what is known of where it came from.

use std::rc::Rc;

use smol_str::SmolStr;

use super::objects::with_attrs;
use crate::diagnostic::Diagnostic;
use crate::dialect::Dialect;
use crate::frontend::{Env, Made, ObjectId, Site, Time, Value};
use crate::ir::equal::{self, Doubt, Options, Side, Verdict};
use crate::ir::{Definition, Module};
use crate::kernel::regions;
use crate::print::{self, Style};
use crate::rewrite;
use crate::text::TextRange;
use crate::workspace::coverage::{Coverage, Gap};
use crate::workspace::{Analysis, Lowered, Member};

#[derive(Clone)]
pub struct Program {
    pub module: Module,
    pub dialect: Dialect,
    /// The definition that it is, or that it was computed from.
    pub written: Option<Rc<Written>>,
    pub is_computed: bool,
}

/// A definition in a document.
pub struct Written {
    /// Absent if it is in another file.
    pub site: Option<usize>,
    pub name: SmolStr,
    /// Its decorator leaves the well-formedness rules on.
    pub is_checked: bool,
    pub error: Option<Diagnostic>,
    /// The first reason why it is not fully understood.
    pub gap: Option<Gap>,
    members: Vec<Member>,
    /// Whether its file leaves open if functions are public by their names.
    is_undated: bool,
    /// The Python names whose values it uses but are not known, each with what identifies that value, if anything.
    unknowns: Vec<(SmolStr, Option<Identity>)>,
}

/// A file, a scope of it, and a moment in that.
type Identity = (usize, ObjectId, Time);

impl Program {
    pub fn loaded(module: Module, dialect: Dialect) -> Program {
        Program { module, dialect, written: None, is_computed: false }
    }

    /// A definition of the analysed file, with the values that are in use.
    pub fn of(analysis: &Analysis, site: usize, lowered: &Lowered) -> Program {
        Program::lowered(analysis, &analysis.outline.sites[site], analysis.env(site), lowered)
    }

    /// A definition that Python code holds, which may be written in another file.
    pub fn made(analysis: &Analysis, made: &Made, env: Env) -> (Program, Lowered) {
        let lowered = analysis.lower_in(&made.site, env);
        let mut program = Program::lowered(analysis, &made.site, env, &lowered);
        for (key, value) in &made.attrs {
            program.module = with_attrs(&program.module, |attrs| match value {
                Some(value) => attrs.set(key.clone(), value.clone()),
                None => attrs.0.retain(|(known, _)| known != key),
            });
        }
        (program, lowered)
    }

    fn lowered(analysis: &Analysis, site: &Site, env: Env, lowered: &Lowered) -> Program {
        let (mut module, mut coverage, has_symbols) = (lowered.module(), Coverage::default(), analysis.has_symbols());
        module.functions.iter().for_each(|function| coverage.add(function));
        for function in module.functions.iter_mut().filter(|_| has_symbols == Some(false)) {
            if let Definition::Prim(kernel) = function {
                std::sync::Arc::make_mut(kernel).private = true;
            }
        }
        let has_gap = !coverage.gaps.is_empty();
        let unknown = |(name, value): &(SmolStr, Option<Value>)| match value.as_ref()? {
            Value::Path(path) if ["tvm", "typing", "math"].iter().any(|known| path.starts_with(known)) => None,
            // A function such as `numpy.random.rand` gives another value each time.
            Value::Path(_) => Some((name.clone(), None)),
            Value::Unknown(_) | Value::Import(_) | Value::Ref(_) | Value::Tuple(_) if has_gap => {
                let file = std::ptr::from_ref(analysis).addr();
                Some((name.clone(), env.identity(name).map(|(scope, time)| (file, scope, time))))
            }
            _ => None,
        };
        let units = || lowered.members.iter().map(|member| &member.unit);
        let in_helpers = units().flat_map(|unit| &unit.unknown_elsewhere).map(|name| (name.clone(), None));
        let written = Written {
            site: analysis.site_at(site.range.start()).filter(|_| site.file.is_main()),
            name: site.name().into(),
            is_checked: site.check_well_formed,
            error: lowered.diagnostics().find(Diagnostic::is_error),
            gap: coverage.gaps.first().copied(),
            members: lowered.members.clone(),
            is_undated: has_symbols.is_none(),
            unknowns: units().flat_map(|unit| &unit.captured).filter_map(unknown).chain(in_helpers).collect(),
        };
        Program { module, dialect: analysis.dialect, written: Some(written.into()), is_computed: false }
    }

    pub fn with_module(&self, module: Module) -> Program {
        Program { module, dialect: self.dialect, written: self.written.clone(), is_computed: self.is_computed }
    }

    /// With the regions of its blocks filled in, as TVM holds it.
    pub fn complete(&self) -> Module {
        regions::complete_module(&self.module)
    }

    pub fn style(&self) -> Style {
        Style::canonical(self.dialect)
    }

    pub fn text(&self) -> String {
        print::script(&self.complete(), &self.style())
    }

    pub fn compare(&self, other: &Program, options: Options) -> Verdict {
        let sides = [self, other].map(|side| side.written.as_deref());
        let [left, right] = sides.map(|side| side.map_or(&[][..], |written| &written.unknowns));
        let is_shared =
            |unknown: &(SmolStr, Option<_>)| unknown.1.is_some() && right.contains(unknown) && left.contains(unknown);
        let options = Options {
            has_two_hosts: !left.iter().chain(right).all(is_shared),
            is_computed: self.is_computed || other.is_computed,
            ..options
        };
        let (left, right) = (self.complete(), other.complete());
        match equal::decide(&left, &right, options) {
            Verdict::Different(mismatch) if sides.iter().flatten().any(|written| written.is_undated) => {
                match equal::decide(&left, &right, Options { ignores_symbols: true, ..options }) {
                    Verdict::Equal => Verdict::Undecided(mismatch, Doubt::Symbol),
                    other => other,
                }
            }
            verdict => verdict,
        }
    }

    /// Where its side of a mismatch is written, as exactly as can be told.
    pub fn locate(&self, analysis: &Analysis, side: &Side) -> Option<TextRange> {
        let written = self.written.as_ref()?;
        let site = written.site?;
        let whole = || {
            let header = analysis.outline.sites[site].suite().last()?.source();
            Some(header.range(crate::syntax::ast::Span::of(1)))
        };
        rewrite::locate(analysis, site, &written.members, &self.module, side).or_else(whole)
    }
}
