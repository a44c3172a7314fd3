//! Quick fixes: the nearest spelling of a name, member, keyword or dtype.

use crate::diagnostic::Diagnostic;
use crate::text::{TextEdit, TextRange};
use crate::workspace::Analysis;

pub struct Fix {
    pub title: String,
    pub diagnostic: Diagnostic,
    pub edit: TextEdit,
}

pub fn fixes(analysis: &Analysis, range: TextRange) -> Vec<Fix> {
    let touched = analysis.diagnostics().into_iter().filter(|diagnostic| diagnostic.range.intersect(range).is_some());
    touched.filter_map(|diagnostic| respelling(analysis, diagnostic)).collect()
}

fn respelling(analysis: &Analysis, diagnostic: Diagnostic) -> Option<Fix> {
    let (problem, suggestion) = diagnostic.message.strip_suffix("`?")?.rsplit_once("; did you mean `")?;
    let text = analysis.document.slice(diagnostic.range);
    let word = text.trim_matches(['"', '\'']);
    // The misspelling may stand elsewhere: in a macro, or in the constant that gives a dtype.
    let misspelt = problem.rsplit('`').nth(1)?;
    (misspelt == word).then_some(())?;
    let edit = TextEdit { range: diagnostic.range, text: text.replacen(word, suggestion, 1) };
    Some(Fix { title: format!("Change `{word}` to `{suggestion}`"), edit, diagnostic })
}
