//! Semantic tokens, folds and selections in the protocol's terms.

use tower_lsp::lsp_types::*;

use super::request::Request;
use crate::ide::ranges;
use crate::ide::roles::{Role, roles};

/// Each role has a standard type, which themes already colour, and a modifier of its own to restyle it by.
const LEGEND: [(Role, SemanticTokenType, &str); 5] = [
    (Role::Buffer, SemanticTokenType::STRUCT, "buffer"),
    (Role::SpatialAxis, SemanticTokenType::ENUM_MEMBER, "spatial"),
    (Role::ReductionAxis, SemanticTokenType::MACRO, "reduction"),
    (Role::Size, SemanticTokenType::TYPE_PARAMETER, "size"),
    (Role::Dataflow, SemanticTokenType::VARIABLE, "dataflow"),
];

/// A longer file gets tokens only by range, since all of them would be computed again on every keystroke.
const WHOLE_FILE_BYTES: u32 = 256 << 10;

pub fn token_options() -> SemanticTokensOptions {
    let (token_types, token_modifiers) =
        LEGEND.into_iter().map(|(_, ty, modifier)| (ty, SemanticTokenModifier::new(modifier))).unzip();
    SemanticTokensOptions {
        legend: SemanticTokensLegend { token_types, token_modifiers },
        range: Some(true),
        full: Some(SemanticTokensFullOptions::Bool(true)),
        ..Default::default()
    }
}

impl Request<'_> {
    /// Nothing for a file without TVMScript, so that the editor asks another server.
    pub fn tokens(&self, range: Option<Range>) -> Option<SemanticTokens> {
        let is_too_long = range.is_none() && u32::from(self.positions().part.len()) > WHOLE_FILE_BYTES;
        if is_too_long || self.analysis.outline.sites.is_empty() {
            return None;
        }
        let (positions, mut last) = (self.positions(), Position::default());
        let range = range.map_or(positions.part, |range| positions.text_range(range));
        let encode = |(name, role)| {
            let (Range { start, end }, index) =
                (positions.range(name), LEGEND.iter().position(|(known, ..)| *known == role)?);
            let previous = std::mem::replace(&mut last, start);
            Some(SemanticToken {
                delta_line: start.line - previous.line,
                delta_start: start.character - if start.line == previous.line { previous.character } else { 0 },
                length: end.character.saturating_sub(start.character),
                token_type: index as u32,
                token_modifiers_bitset: 1 << index,
            })
        };
        Some(SemanticTokens {
            result_id: None,
            data: roles(self.analysis, range)
                .into_iter()
                .filter(|(name, _)| self.shows(*name))
                .filter_map(encode)
                .collect(),
        })
    }

    pub fn folds(&self) -> Option<Vec<FoldingRange>> {
        let lines =
            |Range { start, end }| FoldingRange { start_line: start.line, end_line: end.line, ..Default::default() };
        let folds = ranges::folds(self.analysis)?.into_iter().filter(|fold| self.shows(*fold));
        Some(folds.map(|fold| lines(self.positions().range(fold))).collect())
    }

    /// Nothing unless every position is in TVMScript, since each must have an answer.
    pub fn selections(&self, cursors: Vec<Position>) -> Option<Vec<SelectionRange>> {
        let positions = self.positions();
        let nested = |at| {
            ranges::selections(self.analysis, positions.offset(at)).into_iter().rfold(
                None,
                |parent: Option<_>, range| {
                    Some(SelectionRange { range: positions.range(range), parent: parent.map(Box::new) })
                },
            )
        };
        cursors.into_iter().map(nested).collect()
    }
}
