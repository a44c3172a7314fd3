//! Long runs of one-line Relay statements, which can be parsed apart from the rest, and at the same time.

use tree_sitter::{Point, Range};

use super::relay::{Kind, Node};

const PIECE_BYTES: usize = 1 << 14;

/// Guesses at runs of whole statements. Each starts and ends just after a `;`, and one statement parts it from the next.
pub fn guess(code: &str) -> Vec<Range> {
    let (mut pieces, mut start, mut line_start) = (Vec::new(), None, 0);
    for (row, line) in code.split_inclusive('\n').enumerate() {
        let column = line.trim_end().len();
        let (end_byte, end_point) = (line_start + column, Point { row, column });
        line_start += line.len();
        start = match start {
            _ if !line[..column].ends_with(';') => None,
            Some((start_byte, start_point)) if end_byte - start_byte > PIECE_BYTES => {
                pieces.push(Range { start_byte, end_byte, start_point, end_point });
                None
            }
            _ => start.or(Some((end_byte, end_point))),
        };
    }
    pieces
}

/// What lies around the pieces.
pub fn rest(code: &str, pieces: impl Iterator<Item = Range>) -> Vec<Range> {
    let end = Point { row: u32::MAX as usize, column: 0 };
    let mut rest = vec![Range { start_byte: 0, end_byte: code.len(), start_point: Point::default(), end_point: end }];
    for piece in pieces {
        let Some(last) = rest.pop() else { break };
        rest.push(Range { end_byte: piece.start_byte, end_point: piece.start_point, ..last });
        rest.push(Range { start_byte: piece.end_byte, start_point: piece.end_point, ..last });
    }
    rest
}

/// Puts the statements of each piece after the one that ends where it starts. A piece that is left over was no run of
/// statements: it may be in a comment.
pub fn splice(node: &mut Node, pieces: &mut std::iter::Peekable<std::vec::IntoIter<(Range, Vec<Node>)>>) {
    let is_inside = |node: &Node, piece: &Range| usize::from(node.range.end()) > piece.start_byte;
    for mut child in std::mem::take(&mut node.children) {
        if pieces.peek().is_some_and(|(piece, _)| is_inside(&child, piece)) {
            splice(&mut child, pieces);
        }
        let is_statement = node.kind == Kind::Body && matches!(child.kind, Kind::Node | Kind::Let);
        let following = pieces.next_if(|(piece, _)| is_statement && usize::from(child.range.end()) == piece.start_byte);
        node.children.push(child);
        node.children.extend(following.into_iter().flat_map(|(_, statements)| statements));
    }
}
