//! Reads the `assert`s that stand before a definition, and writes new ones.

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use crate::arith::gcd;
use crate::frontend::{Assumption, Constant, Namespace, Value, bound_names};
use crate::rewrite::{habits, layout};
use crate::syntax::ast::{BinaryOp, Expr, ExprKind, StatementKind};
use crate::syntax::literal::{self, Number};
use crate::syntax::{Placed, Source, Suite};
use crate::text::{TextEdit, TextRange, TextSize};
use crate::workspace::Analysis;

pub struct Asserts<'a> {
    analysis: &'a Analysis,
    site: usize,
    /// Each condition that holds at the definition, with its line.
    conditions: Vec<(Source<'a>, &'a Expr)>,
    /// The statement directly above the definition, if it is an `assert`.
    last: Option<Placed<'a>>,
}

impl<'a> Asserts<'a> {
    pub fn before(analysis: &'a Analysis, site: usize) -> Asserts<'a> {
        let mut asserts = Asserts { analysis, site, conditions: Vec::new(), last: None };
        asserts.read(analysis.document.tree().top(), analysis.outline.sites[site].range.start());
        asserts
    }

    /// Reads the statements of a suite up to a definition, and those of the suites that lead to it.
    fn read(&mut self, suite: Suite<'a>, definition: TextSize) {
        self.last = None;
        for placed in suite.clone().take_while(|placed| placed.start() < definition) {
            if definition < placed.end() {
                // Its header may bind any name that it mentions, and a loop's body may have run before.
                let header = placed.source();
                header.names(header.span()).for_each(|(_, name)| self.forget(name));
                if placed.line().starts_with("for") || placed.line().starts_with("while") {
                    bound_names(placed.body(), &mut |name| self.forget(name));
                }
                // A function may be called after any later statement.
                for later in suite.filter(|later| placed.line().starts_with("def") && later.start() > definition) {
                    bound_names(later.alone(), &mut |name| self.forget(name));
                }
                self.forget_changed();
                return self.read(placed.body(), definition);
            }
            self.last = Some(placed).filter(|placed| placed.line().starts_with("assert"));
            if self.last.is_some() {
                self.add_line(placed);
            } else if !self.conditions.is_empty() {
                self.forget_changes(placed);
            }
        }
    }

    fn add_line(&mut self, placed: Placed<'a>) {
        if let Ok(syntax) = placed.line().syntax()
            && let [statement] = &syntax.statements[..]
            && let StatementKind::Assert { test, .. } = &statement.kind
        {
            self.add(placed.source(), test);
        }
    }

    fn add(&mut self, source: Source<'a>, condition: &'a Expr) {
        match &condition.bare().kind {
            ExprKind::Binary(BinaryOp::And, sides) => sides.iter().for_each(|side| self.add(source, side)),
            _ => self.conditions.push((source, condition.bare())),
        }
    }

    fn forget(&mut self, name: &str) {
        self.conditions.retain(|(source, condition)| source.names(condition.span).all(|(_, own)| own != name));
    }

    /// Drops what a statement may make untrue. Its text counts too, since other values may take other branches.
    fn forget_changes(&mut self, placed: Placed<'a>) {
        bound_names(placed.alone(), &mut |name| self.forget(name));
        self.forget_changed();
        if placed.line().starts_with("def") || placed.line().starts_with("class") {
            return;
        }
        let env = self.analysis.env(self.site);
        placed.alone().for_each_nested(&mut |inner| {
            let source = inner.source();
            for (_, name) in source.names(source.span()) {
                if matches!(env.get(name), Some(Value::Ref(_))) {
                    self.forget(name);
                }
            }
        });
    }

    /// Drops the conditions whose values were seen to change as the file ran, through a call or an alias too.
    fn forget_changed(&mut self) {
        let outline = &self.analysis.outline;
        self.conditions.retain(|(source, condition)| {
            let is_unchanged =
                |name| outline.is_unchanged_since(source.range(source.span()), &outline.sites[self.site], name);
            source.names(condition.span).all(|(_, name)| is_unchanged(name))
        });
    }

    /// What the conditions of the form `M % 8 == 0` say.
    pub fn multiples(&self) -> FxHashMap<SmolStr, Assumption> {
        let mut factors: FxHashMap<SmolStr, i64> = FxHashMap::default();
        for (text, factor) in self.conditions.iter().filter_map(|(source, condition)| multiple(source, condition)) {
            let known = factors.entry(text.into()).or_insert(1);
            *known = (*known / gcd(*known, factor)).checked_mul(factor).unwrap_or(*known);
        }
        factors.into_iter().map(|(text, factor)| (text, Assumption::MultipleOf(factor))).collect()
    }

    pub fn states(&self, condition: &str) -> bool {
        let plain = |text: &str| text.replace('\'', "\"").replace(char::is_whitespace, "");
        self.conditions.iter().any(|(source, own)| plain(source.text(own.span)) == plain(condition))
    }

    pub fn states_value(&self, constant: &Constant) -> bool {
        !constant.varies
            && self.condition(constant, Assumption::Inlined).is_some_and(|condition| self.states(&condition))
    }

    /// The Python that states an assumption. What varies has none, and nor has a helper.
    pub fn condition(&self, constant: &Constant, assumption: Assumption) -> Option<String> {
        let text = &constant.text;
        Some(match (assumption, &constant.value) {
            _ if constant.varies => return None,
            (Assumption::Nothing, _) => return None,
            (Assumption::MultipleOf(factor), _) => format!("{text} % {factor} == 0"),
            (_, Value::None) => format!("{text} is None"),
            (_, Value::Bool(true)) => text.to_string(),
            (_, Value::Bool(false)) => format!("not {text}"),
            _ if let Some((root, name)) = constant.aliased_member() => {
                let style = habits::style(self.analysis, self.site, &[]);
                let alias = if root == Namespace::TIR { style.tir } else { style.relax };
                self.analysis.env(self.site).get(&alias).filter(|known| known.is(&Value::Namespace(root)))?;
                format!("{text} is {alias}.{name}")
            }
            (_, value) => format!("{text} == {}", value.literal()?),
        })
    }

    /// The edit that asserts those of some conditions that are not asserted yet.
    pub fn insertion(&self, conditions: &[String]) -> Option<TextEdit> {
        let document = &self.analysis.document;
        let site = &self.analysis.outline.sites[self.site];
        let (_, comments, indent) = layout::above(document, site.suite().parts().1, site.range.start());
        let line_end = habits::line_end(&document.slice(document.line_at(site.range.start())));
        let mut text = String::new();
        for condition in conditions.iter().filter(|condition| !self.states(condition)) {
            text.extend([&indent, "assert ", condition, line_end]);
        }
        if text.is_empty() {
            return None;
        }
        if let Some(last) = self.last {
            return Some(TextEdit { range: TextRange::empty(last.end()), text });
        }
        let blank_lines = if indent.is_empty() { 2 } else { 1 };
        Some(TextEdit { range: TextRange::empty(comments), text: text + &line_end.repeat(blank_lines) })
    }
}

/// The text and the factor of a condition such as `M % 8 == 0`.
fn multiple<'s>(source: &Source<'s>, condition: &Expr) -> Option<(&'s str, i64)> {
    let integer = |expr: &Expr| match (&expr.kind, literal::number(source.text(expr.span))?) {
        (ExprKind::Number, Number::Int(value)) => Some(value),
        _ => None,
    };
    let ExprKind::Binary(BinaryOp::Eq, sides) = &condition.kind else { return None };
    let ExprKind::Binary(BinaryOp::Mod, operands) = &sides[0].bare().kind else { return None };
    let factor = integer(&operands[1]).filter(|factor| *factor > 1)?;
    (integer(&sides[1])? == 0).then(|| (source.text(operands[0].bare().span), factor))
}
