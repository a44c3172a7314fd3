//! What is wrong with a definition for one call of its factory, in this file or in another.

use std::sync::Arc;

use super::Effort;
use super::analysis::is_ignored_by;
use super::cells::CELL_BREAK;
use super::{Analysis, Lowered, member_statements};
use crate::diagnostic::{Diagnostic, Rule};
use crate::frontend::{Excerpt, File, FileOrigin, Site};
use crate::text::{TextRange, TextSize, lines};

/// A fault in another file, which shows with the values that the analysed file gives.
#[derive(Clone)]
pub struct ForeignFault {
    pub file: Arc<File>,
    /// Its ranges are in that file.
    pub diagnostic: Diagnostic,
    /// The place in the analysed file that leads to it.
    pub call: TextRange,
    /// Another report already says the same at the call.
    pub is_echo: bool,
}

impl ForeignFault {
    /// The report as the analysed file shows it.
    pub fn at_call(&self) -> Option<Diagnostic> {
        let place = place_in(&self.file, self.diagnostic.range);
        let message = format!("at {place}: {}", self.diagnostic.message);
        let rest = lines(&self.file.text[usize::from(self.diagnostic.range.start())..]).next().unwrap_or("");
        (!self.is_echo && !is_ignored_by(rest, "#", self.diagnostic.rule))
            .then(|| Diagnostic::new(self.diagnostic.rule, self.call, message))
    }
}

/// How many whole lines a text has.
fn line_count(text: &str) -> usize {
    lines(text).filter(|line| line.ends_with(['\n', '\r'])).count()
}

/// `name.py:line`, for an imported file.
fn place_in(file: &File, range: TextRange) -> String {
    let name = file.path.strip_prefix(&file.root).unwrap_or(&file.path);
    let line = line_count(&file.text[..usize::from(range.start())]) + 1;
    format!("{}:{line}", name.display())
}

/// A report that also names the values with which it shows. A misspelling shows with any.
pub(super) fn with_instance(mut diagnostic: Diagnostic, site: &Site) -> Diagnostic {
    let is_general = matches!(
        diagnostic.rule,
        Rule::Syntax | Rule::UndefinedName | Rule::UnknownMember | Rule::OutdatedSpelling | Rule::Unused
    );
    if let Some(instance) = site.instance.as_ref().filter(|instance| !is_general && !instance.label.ends_with("()")) {
        diagnostic.message += &format!(" (in `{}`)", instance.short_label());
        let call = instance.call.filter(|_| site.file.is_main());
        diagnostic.related.extend(call.map(|call| (call, "the call that shows it".into())));
    }
    diagnostic
}

impl Analysis {
    /// Every instance that has been lowered, those in use first.
    pub(super) fn all_instances(&self) -> impl Iterator<Item = (&Site, &Lowered)> {
        self.outline.sites.iter().zip(&self.definitions).chain(self.outline.others.iter().zip(&self.others))
    }

    /// The errors in the analysed file's own definitions, helpers and macros, and those that its calls cause in others.
    pub(super) fn instance_reports(&self) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        for (site, lowered) in self.all_instances() {
            if site.file.is_main() {
                found.extend(lowered.diagnostics().map(|diagnostic| with_instance(diagnostic, site)));
            }
            let in_helpers = lowered.members.iter().flat_map(|member| &member.unit.elsewhere);
            // A helper that is given wrong values on purpose is not at fault.
            let in_helpers = in_helpers.filter(|(file, _)| file.is_main() && !site.expects_error);
            found.extend(in_helpers.map(|(_, diagnostic)| called_by(diagnostic, site)));
        }
        found.extend(self.foreign_faults(&|_| false).iter().filter_map(ForeignFault::at_call));
        found
    }

    /// The errors that show in other files, and the warnings in those that `is_checked` picks. In the project's other
    /// files it is only bounds, for which the sizes of a call are to blame.
    pub fn foreign_faults(&self, is_checked: &dyn Fn(&File) -> bool) -> Vec<ForeignFault> {
        let mut found = Vec::new();
        for (site, lowered) in self.all_instances().filter(|(site, _)| !site.expects_error) {
            let own_call = site.instance.as_ref().and_then(|instance| instance.call).filter(|_| !site.file.is_main());
            let call = own_call.unwrap_or(site.range);
            for (file, diagnostic) in lowered.members.iter().flat_map(|member| &member.unit.elsewhere) {
                if !file.is_main() {
                    found.push(ForeignFault {
                        file: file.clone(),
                        diagnostic: called_by(diagnostic, site),
                        call,
                        is_echo: true,
                    });
                }
            }
            if site.file.is_main() || own_call.is_none() {
                continue;
            }
            let mut faults: Vec<Diagnostic> = lowered.diagnostics().filter(Diagnostic::is_error).collect();
            let wants_all = is_checked(&site.file);
            if site.check_well_formed && (wants_all || site.file.origin == FileOrigin::Project) {
                let members = lowered.members.iter().zip(member_statements(site));
                faults.extend(members.flat_map(|(member, statements)| match wants_all {
                    true => self.member_warnings(member, statements, Effort::Full),
                    false => self.member_bounds(member, statements),
                }));
            }
            let fault = |diagnostic| ForeignFault {
                file: site.file.clone(),
                diagnostic: with_instance(diagnostic, site),
                call,
                is_echo: false,
            };
            found.extend(faults.into_iter().map(fault));
        }
        found
    }

    /// `line 3`, or in a notebook `line 3 of code cell 2`.
    pub fn describe_line(&self, offset: TextSize) -> String {
        let text = self.document.text();
        let before: Vec<&str> = text[..usize::from(offset)].split(CELL_BREAK).collect();
        let line = line_count(before[before.len() - 1]) + 1;
        if text.contains(CELL_BREAK) {
            format!("line {line} of code cell {}", before.len())
        } else {
            format!("line {line}")
        }
    }

    /// `line 3`, or `name.py:3` for a place in another file.
    pub fn describe_place(&self, excerpt: &Excerpt) -> String {
        match excerpt.file.is_main() {
            true => self.describe_line(excerpt.range.start()),
            false => place_in(&excerpt.file, excerpt.range),
        }
    }
}

/// A report on a line of a helper or macro, with the definition whose call shows it.
fn called_by(diagnostic: &Diagnostic, site: &Site) -> Diagnostic {
    Diagnostic { message: format!("{} (as `{}` calls it)", diagnostic.message, site.name()), ..diagnostic.clone() }
}
