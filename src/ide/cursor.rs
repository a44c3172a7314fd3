//! What is being typed at the cursor. It reads tokens, since a half-typed line has no syntax.

use smol_str::SmolStr;

use super::mentions::{before, is_string, line_at};
use crate::frontend::trace::Watch;
use crate::frontend::{Env, Mode, Value, group_member, has_table};
use crate::ir::relax::Expr;
use crate::syntax::Source;
use crate::syntax::ast::{Span, TokenId};
use crate::text::{TextRange, TextSize, is_word, size};
use crate::workspace::Analysis;

/// A position in a logical line of a definition.
pub struct Cursor<'a> {
    pub analysis: &'a Analysis,
    pub site: usize,
    pub source: Source<'a>,
    /// The token that is being typed, or else the one that would come next.
    pub token: TokenId,
    /// The part of the name or string before the cursor.
    pub typed: TextRange,
    pub in_string: bool,
    pub mode: Mode,
    /// From the earliest on.
    pub locals: Vec<(SmolStr, Value)>,
}

/// The innermost call whose arguments hold the cursor.
pub struct Call<'a> {
    pub callee: &'a str,
    pub function: Value,
    /// How many arguments come before the cursor's.
    pub position: usize,
    /// The keyword of the cursor's argument.
    pub keyword: Option<&'a str>,
    pub earlier_keywords: Vec<&'a str>,
    /// The cursor is in no other bracket inside the call.
    pub is_direct: bool,
}

fn is_closed(string: &str) -> bool {
    let quoted = string.trim_start_matches(|letter: char| letter.is_ascii_alphabetic());
    quoted.len() > 1 && quoted.chars().next() == quoted.chars().next_back()
}

impl<'a> Cursor<'a> {
    pub fn at(analysis: &'a Analysis, offset: TextSize) -> Option<Cursor<'a>> {
        // The last line of a file may have no terminator for the cursor to stand on.
        let is_past_line = offset == analysis.document.end() && !analysis.document.line_at(offset).is_empty();
        let inside = offset - size(is_past_line.into());
        let site = analysis.site_at(inside)?;
        let source = line_at(analysis.outline.sites[site].suite(), inside)?.source();
        if source
            .comments()
            .any(|comment| comment.start() + source.offset < offset && offset <= comment.end() + source.offset)
        {
            return None;
        }
        let range = |token| source.range(Span::of(token));
        let started = source.words().zip(0..).take_while(|(_, token)| range(*token).start() < offset).last();
        let (token, start, in_string) = match started {
            Some((word, token)) if is_string(word) && (offset < range(token).end() || !is_closed(word)) => {
                let text = range(token).start() + size(word.find(['"', '\''])? + 1);
                (token, text.min(offset), true)
            }
            Some((word, token)) if offset <= range(token).end() && word.starts_with(is_word) => {
                (token, range(token).start(), false)
            }
            other => (other.map_or(0, |(_, token)| token + 1), offset, false),
        };
        let member = analysis.definitions[site].member_at(inside)?;
        let (mode, locals) = analysis.trace(site, member, Watch::Scope(inside)).scope?;
        Some(Cursor { analysis, site, source, token, typed: TextRange::new(start, offset), in_string, mode, locals })
    }

    pub fn env(&self) -> Env<'a> {
        self.analysis.env(self.site)
    }

    pub fn previous(&self) -> &'a str {
        before(&self.source, self.token, 1)
    }

    fn lookup(&self, name: &str) -> Option<Value> {
        let lowered = &self.analysis.definitions[self.site];
        let local = self.locals.iter().find(|(local, _)| local == name).map(|(_, value)| value.clone());
        local
            .or_else(|| (lowered.is_module && lowered.name == name).then_some(Value::Module))
            .or_else(|| self.env().get(name))
    }

    /// The value of the dotted name that ends with this token, and its text.
    pub fn path(&self, last: TokenId) -> Option<(Value, &'a str)> {
        let mut first = last;
        while first >= 2 && before(&self.source, first, 1) == "." {
            first -= 2;
        }
        let mut names = (first..=last).step_by(2).map(|token| self.source.token(token));
        let root = self.lookup(names.next()?)?;
        let value = names.try_fold(root, |owner, name| match owner {
            Value::Namespace(namespace) => namespace.member(name),
            Value::Member(namespace, group) if has_table(&group) => {
                Some(Value::Member(namespace, group_member(&group, name)?))
            }
            Value::Module => {
                let ty = self.analysis.definitions[self.site].member_named(name)?.unit.ty.clone();
                Some(Value::Relax(Expr::global(name.into(), ty)))
            }
            _ => None,
        });
        Some((value?, self.source.text(Span { first, last })))
    }

    pub fn call(&self) -> Option<Call<'a>> {
        let (mut depth, mut is_direct) = (0_usize, true);
        let (mut position, mut keyword, mut earlier_keywords) = (0, None, Vec::new());
        for token in (0..self.token).rev() {
            let previous = before(&self.source, token, 1);
            match (self.source.token(token), depth) {
                (")" | "]" | "}", _) => depth += 1,
                ("(", 0) if previous.ends_with(is_word) && !crate::syntax::is_keyword(previous) => {
                    let (function, callee) =
                        self.path(token - 1).filter(|_| before(&self.source, token, 2) != "def")?;
                    return Some(Call { callee, function, position, keyword, earlier_keywords, is_direct });
                }
                ("(" | "[" | "{", 0) => (is_direct, position, keyword, earlier_keywords) = (false, 0, None, Vec::new()),
                ("(" | "[" | "{", _) => depth -= 1,
                (",", 0) => position += 1,
                ("=", 0) if position == 0 => keyword = Some(previous),
                ("=", 0) => earlier_keywords.push(previous),
                _ => {}
            }
        }
        None
    }
}
