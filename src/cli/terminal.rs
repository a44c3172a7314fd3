//! Keeps text from a user's file from steering the terminal, or from passing for a message of ours.

use std::io::{IsTerminal, Write};

use super::{Failure, Outcome};

const ESCAPE: char = '\u{1b}';

/// Writes a result to standard output, byte for byte unless that is a terminal. A reader that has had enough, such as
/// `head`, is no failure.
pub fn output(text: &str) -> Outcome {
    let mut out = std::io::stdout().lock();
    let shown = out.is_terminal().then(|| printable(text));
    match out.write_all(shown.as_deref().unwrap_or(text).as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Failure::Unable(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Whether it is a control character, or one that changes the direction of the text after it.
fn steers(letter: char) -> bool {
    letter.is_control() && !matches!(letter, '\n' | '\t')
        || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn printable(text: &str) -> String {
    text.replace("\r\n", "\n").replace(steers, "\u{fffd}")
}

pub fn one_line(text: &str) -> String {
    text.replace(|letter| steers(letter) || letter == '\n', "\u{fffd}")
}

/// For a rendered excerpt, whose renderer has replaced the user's escapes and added its own.
pub fn printable_in_colour(text: &str) -> String {
    text.replace(|letter| steers(letter) && letter != ESCAPE, "\u{fffd}")
}

/// Tells the user something that is no part of a command's output.
pub fn note(message: &str) {
    eprintln!("note: {}", one_line(message));
}
