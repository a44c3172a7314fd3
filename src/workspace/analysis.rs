//! Everything known about one version of a document.

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Effort;
use super::members::{Job, Lowered, Member};
use super::{Document, Language, Settings};
use crate::diagnostic::{Diagnostic, Rule};
use crate::dialect::{Dialect, Evidence, Version};
use crate::frontend::trace::{Trace, Watch};
use crate::frontend::{self, Assumptions, Context, Env, File, Input, Outline, Probed, Site};
use crate::kernel::regions;
use crate::print::{self, Style};
use crate::syntax::Suite;
use crate::text::{TextRange, TextSize, size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The document is analysed once.
    Batch,
    /// Later versions will follow, so more is remembered.
    Editing,
}

pub struct Analysis {
    pub document: Document,
    pub settings: Settings,
    pub dialect: Dialect,
    pub outline: Outline,
    /// One for each site of the outline.
    pub definitions: Vec<Lowered>,
    /// One for each of its other instances.
    pub(super) others: Vec<Lowered>,
    /// Present for Relay text, which has no sites.
    pub relay: Option<frontend::relay::File>,
    purpose: Purpose,
}

impl Analysis {
    /// Analyses a document, reusing whatever is still valid of an analysis of any other.
    pub fn new(document: Document, settings: Settings, purpose: Purpose, previous: Option<&Analysis>) -> Analysis {
        let first = Analysis::with_effects(document, settings, purpose, previous, &[]);
        // Definitions are lowered after the Python around them has run. If one changes an object of that Python, what
        // it can reach must be taken as unknown from there on.
        let changes_host = |lowered: &Lowered| lowered.members.iter().any(|member| member.unit.changes_host);
        let impure = first.all_instances().filter(|(site, lowered)| site.file.is_main() && changes_host(lowered));
        let impure: Vec<TextSize> = impure.map(|(site, _)| site.range.start()).collect();
        if impure.is_empty() {
            return first;
        }
        Analysis::with_effects(first.document.clone(), first.settings.clone(), purpose, Some(&first), &impure)
    }

    fn with_effects(
        document: Document,
        settings: Settings,
        purpose: Purpose,
        previous: Option<&Analysis>,
        impure: &[TextSize],
    ) -> Analysis {
        let outline = outline(&document, &settings, impure);
        let (fixed, stated, project) = (settings.tvm_version, stated_version(&document), settings.project_version);
        let detect = |seen| fixed.map_or_else(|| Dialect::detect(seen, stated, project), Dialect::of);
        let dialect = previous.map_or_else(|| detect(outline.evidence), |previous| previous.dialect);
        let relay = (document.language == Language::Relay).then(|| frontend::relay::lower(&document.text()));
        let mut analysis = Analysis {
            document,
            settings,
            dialect,
            outline,
            definitions: Vec::new(),
            others: Vec::new(),
            relay,
            purpose,
        };
        analysis.lower_everything(previous);
        // The spellings inside functions are only seen by lowering them, and may overturn the first guess.
        analysis.dialect = detect(analysis.evidence());
        if analysis.dialect != dialect {
            analysis.lower_everything(None);
        }
        analysis
    }

    fn lower_everything(&mut self, previous: Option<&Analysis>) {
        self.definitions = self.lower_all(previous.map_or(&[], |previous| &previous.definitions));
        let label = |site: &Site| site.instance.as_ref().map(|instance| instance.label.clone());
        let lower = |site: &Site| {
            let is_same = |(old, _): &(&Site, &Lowered)| old.path == site.path && label(old) == label(site);
            let earlier =
                previous.and_then(|previous| previous.outline.others.iter().zip(&previous.others).find(is_same));
            let in_use = || {
                self.site_at(site.range.start()).filter(|_| site.file.is_main()).map(|index| &self.definitions[index])
            };
            self.job(site).run(earlier.map(|(_, lowered)| lowered).or_else(in_use))
        };
        self.others = self.outline.others.par_iter().map(lower).collect();
    }

    /// Whether a definition was read with the values of one call of the Python function around it. What holds for
    /// those may not hold in the next call.
    pub fn is_assumed(&self, site: usize) -> bool {
        self.outline.sites[site].instance.is_some()
            && self.definitions[site].members.iter().any(|member| member.unit.captures_constants())
    }

    /// The values that the Python around a definition gives to its names.
    pub fn env(&self, site: usize) -> Env<'_> {
        self.outline.env(&self.outline.sites[site])
    }

    fn evidence(&self) -> Evidence {
        self.all_instances().fold(self.outline.evidence, |seen, (_, lowered)| seen | lowered.evidence())
    }

    /// Whether its text has a spelling that only TVM 0.24 or later reads.
    pub fn is_dated(&self) -> bool {
        self.evidence().intersects(Evidence::TIRX | Evidence::SBLOCK | Evidence::FLAG | Evidence::TY)
    }

    /// The analysis of a later version of the document.
    pub fn followed_by(&self, document: Document) -> Analysis {
        Analysis::new(document, self.settings.clone(), self.purpose, Some(self))
    }

    /// Whether two versions of a document have one dialect and as many definitions, so that their sites correspond.
    pub fn is_read_like(&self, other: &Analysis) -> bool {
        self.dialect == other.dialect && self.outline.sites.len() == other.outline.sites.len()
    }

    fn job<'a>(&'a self, site: &'a Site) -> Job<'a> {
        let cx = Context::new(self.outline.env(site), self.dialect);
        Job {
            site,
            cx: Context {
                remembers: self.purpose == Purpose::Editing,
                check_well_formed: site.check_well_formed,
                ..cx
            },
        }
    }

    fn lower_all(&self, previous: &[Lowered]) -> Vec<Lowered> {
        let by_hash: FxHashMap<u64, &Lowered> = previous.iter().map(|lowered| (lowered.hash, lowered)).collect();
        let unchanged = |site: &Site| by_hash.get(&site.suite().hash()).copied();
        let lower = |index: usize| {
            let site = &self.outline.sites[index];
            let nearby =
                || previous.iter().skip(index.saturating_sub(1)).take(3).find(|lowered| lowered.name == site.name());
            self.job(site).run(unchanged(site).or_else(nearby))
        };
        let sites = 0..self.outline.sites.len();
        match self.outline.sites.iter().filter(|site| unchanged(site).is_none()).nth(1) {
            Some(_) => sites.into_par_iter().map(lower).collect(),
            None => sites.map(lower).collect(),
        }
    }

    /// A definition lowered with its constants symbolic, as an edit needs it.
    pub fn symbolic(&self, site: usize, assumptions: &Assumptions) -> Lowered {
        let mut job = self.job(&self.outline.sites[site]);
        job.cx.assumptions = Some(assumptions);
        job.run(Some(&self.definitions[site]))
    }

    /// One function of a definition, lowered in the same way.
    pub fn symbolic_member(&self, site: usize, index: usize, assumptions: &Assumptions) -> Member {
        let lowered = &self.definitions[site];
        if !lowered.members[index].unit.captures_constants() {
            return lowered.members[index].clone();
        }
        let mut job = self.job(&self.outline.sites[site]);
        job.cx.assumptions = Some(assumptions);
        job.lower_again(lowered, index)
    }

    /// A definition with everything inferred, as TVM prints it.
    pub fn inferred(&self, site: usize) -> String {
        print::script(&regions::complete_module(&self.definitions[site].module()), &Style::canonical(self.dialect))
    }

    /// A definition of any file, lowered with the values of one run of the Python around it.
    pub fn lower_in(&self, site: &Site, env: Env) -> Lowered {
        let job = self.job(site);
        let in_use =
            self.site_at(site.range.start()).filter(|_| site.file.is_main()).map(|index| &self.definitions[index]);
        Job { cx: Context { env, ..job.cx }, ..job }.run(in_use)
    }

    /// Whether a kernel's name makes it public, as from TVM 0.14 on. Absent if the file cannot be dated.
    pub fn has_symbols(&self) -> Option<bool> {
        self.dialect.has_symbols(self.evidence(), self.settings.tvm_version, self.settings.project_version)
    }

    /// The index of the definition that holds an offset.
    pub fn site_at(&self, offset: TextSize) -> Option<usize> {
        let sites = &self.outline.sites;
        sites
            .partition_point(|site| site.range.start() <= offset)
            .checked_sub(1)
            .filter(|index| offset <= sites[*index].range.end())
    }

    /// The innermost expression or bound name at an offset, with the function that holds it lowered afresh.
    pub fn probe(&self, offset: TextSize) -> Option<(Probed, Member)> {
        let site = self.site_at(offset)?;
        let mut job = self.job(&self.outline.sites[site]);
        job.cx.probe = Some(offset);
        let member = job.lower_again(&self.definitions[site], self.definitions[site].member_at(offset)?);
        Some((member.unit.probed.clone()?, member))
    }

    /// One function of a definition, lowered again with a trace.
    pub fn watched(&self, site: usize, index: usize, watch: Watch) -> Member {
        let mut job = self.job(&self.outline.sites[site]);
        job.cx.watch = Some(watch);
        job.lower_again(&self.definitions[site], index)
    }

    pub fn trace(&self, site: usize, index: usize, watch: Watch) -> Trace {
        let unit = Arc::into_inner(self.watched(site, index, watch).unit);
        unit.and_then(|unit| unit.trace).map_or_else(Trace::default, |trace| *trace)
    }

    /// All reports but those of tests, in the order of the text, less those that are silenced.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        self.diagnostics_up_to(Effort::Full)
    }

    pub fn diagnostics_up_to(&self, effort: Effort) -> Vec<Diagnostic> {
        self.diagnostics_with(self.warnings(TextRange::up_to(self.document.end()), effort, &|| true, true))
    }

    /// The same, but with only these of the warnings and hints that take more than lowering to find.
    pub fn diagnostics_with(&self, mut found: Vec<Diagnostic>) -> Vec<Diagnostic> {
        found.extend(self.outline.diagnostics.iter().cloned());
        found.extend(self.instance_reports());
        found.extend(self.relay.iter().flat_map(|relay| relay.diagnostics.iter().cloned()));
        if self.dialect.tirx {
            let message = "`tvm.script.tir` is `tvm.script.tirx` in the TVM version of this file";
            found.extend(
                self.outline
                    .classic_imports
                    .iter()
                    .map(|range| Diagnostic::new(Rule::OutdatedSpelling, *range, message)),
            );
        }
        if self.settings.tvm_version.or(self.settings.project_version).is_none() {
            found.extend(self.outline.version_hint(self.evidence()));
        }
        found.retain(|diagnostic| !self.is_silenced(diagnostic));
        self.outline.mark_expected(&mut found);
        // Several instances may have one fault.
        let mut seen = FxHashSet::default();
        found.retain(|diagnostic| seen.insert((diagnostic.range, diagnostic.rule.code())));
        found.sort_by_key(|diagnostic| diagnostic.range.start());
        found
    }

    pub fn is_silenced(&self, diagnostic: &Diagnostic) -> bool {
        if self.settings.severity(diagnostic.rule).is_none() {
            return true;
        }
        // The comment ends the line, which may be very long.
        let line = self.document.line_at(diagnostic.range.start());
        let rest = self.document.slice(TextRange::new(diagnostic.range.start(), line.end()));
        is_ignored_by(&rest, if self.relay.is_some() { "//" } else { "#" }, diagnostic.rule)
    }
}

/// Whether the rest of a line has a comment that silences a rule.
pub(super) fn is_ignored_by(rest: &str, comment_mark: &str, rule: Rule) -> bool {
    let comment = rest.rsplit_once(" tvmscript: ignore[").filter(|(before, _)| before.ends_with(comment_mark));
    let codes = comment.and_then(|(_, codes)| codes.split_once(']'));
    codes.is_some_and(|(codes, _)| codes.split(',').any(|code| code.trim() == rule.code()))
}

/// Runs the Python of a document.
pub fn outline(document: &Document, settings: &Settings, impure: &[TextSize]) -> Outline {
    let mut file = File { tree: document.tree().clone(), ..File::default() };
    if let Some(home) = &settings.home {
        file = File { path: home.path.clone(), root: home.root.clone(), package: home.package.clone(), ..file };
    }
    frontend::outline(Input {
        file: file.into(),
        resolver: settings.home.as_ref().map(|home| home.resolver.clone()),
        choices: &settings.choices,
        examples: &|| examples(document),
        impure,
    })
}

/// The code of each `example` comment, with where it starts.
fn examples(document: &Document) -> Vec<(TextSize, String)> {
    const MARK: &str = "# tvmscript: example ";
    let text = document.text();
    let example = |start: usize| {
        let (mark, code) = (size(start), size(start + MARK.len()));
        let line = TextRange::new(code, document.line_at(code).end());
        is_comment(document.tree().top(), mark).then(|| (code, text[line].trim_end().to_string()))
    };
    memchr::memmem::find_iter(text.as_bytes(), MARK).filter_map(example).collect()
}

/// Whether a `#` starts a comment, and is not in a string.
fn is_comment(mut suite: Suite, offset: TextSize) -> bool {
    match suite.find(|placed| offset < placed.end()) {
        Some(placed) if placed.line_range().contains(offset) => {
            placed.source().comments().any(|comment| comment.start() + placed.start() == offset)
        }
        Some(placed) if placed.start() <= offset => is_comment(placed.body(), offset),
        _ => true,
    }
}

/// The release that wrote a dump's table of constants, whose JSON says so at its end.
fn stated_version(document: &Document) -> Option<Version> {
    let table = document.tree().top().find(|placed| placed.line().starts_with("metadata"))?;
    let text = table.line().text();
    let tail = &text[text.floor_char_boundary(text.len().saturating_sub(200))..];
    Version::of_release(tail.split_once("tvm_version")?.1.split('"').nth(2)?.trim_end_matches('\\'))
}
