//! A notebook's cell as the Python that it means to IPython, line for line.

use crate::frontend::RUN_AS_SCRIPT;
use crate::syntax::{Tree, is_keyword};
use crate::text::{find_word, is_word, lines};

/// Cell magics that run their body once, in the notebook's own scope.
const TRANSPARENT: [&str; 4] = ["time", "capture", "prun", "debug"];
/// Line magics that run their argument in the notebook's own scope, after any options.
const RUNS_CODE: [&str; 3] = ["time", "prun", "debug"];
/// Magics that bind or delete variables which their text does not show.
const BINDS_NAMES: [&str; 9] =
    ["aimport", "cython", "load", "macro", "pylab", "reset", "reset_selective", "store", "xdel"];

/// A statement after which no variable is known.
const UNKNOWN_BINDINGS: &str = "from __magic__ import *";

/// The start of a statement that binds nothing, but may change what it goes on to name.
pub const UNKNOWN_USE: &str = "__import__('timeit').timeit(lambda: ";

/// The code of a cell.
#[derive(Clone)]
pub struct CellCode {
    /// A line that must come before it. IPython drops the indentation of a whole cell.
    pub header: &'static str,
    /// As many lines as the cell has, each with a terminator.
    pub text: String,
    /// The lines, counted from 0, whose columns are not those of the cell.
    pub rewritten: Vec<usize>,
}

impl CellCode {
    pub fn of(source: &str) -> CellCode {
        let mut own: Vec<&str> = lines(source).collect();
        if own.last().is_none_or(|last| last.ends_with(['\r', '\n'])) {
            own.push("");
        }
        let mut code: Vec<Option<String>> = vec![None; own.len()];
        translate_cell_magics(&own, &mut code, source);
        translate_lines(&own, &mut code);
        let line = |index: usize| code[index].as_deref().unwrap_or(own[index].trim_end_matches(['\r', '\n']));
        let is_code = |text: &&str| !text.trim().is_empty() && !text.trim_start().starts_with('#');
        let is_indented = (0..own.len()).map(line).find(is_code).is_some_and(|text| text.starts_with([' ', '\t']));
        let terminator = |index: usize| {
            Some(&own[index][own[index].trim_end_matches(['\r', '\n']).len()..]).filter(|end| !end.is_empty())
        };
        CellCode {
            header: if is_indented { "if True:\n" } else { "" },
            text: (0..own.len()).flat_map(|index| [line(index), terminator(index).unwrap_or("\n")]).collect(),
            rewritten: (0..own.len()).filter(|index| code[*index].is_some() && !is_timed(own[*index])).collect(),
        }
    }
}

/// The body of a cell magic may start with another.
fn translate_cell_magics(own: &[&str], code: &mut [Option<String>], source: &str) {
    for (index, line) in own.iter().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
        let Some((name, arguments)) = line.trim().strip_prefix("%%").map(split_name) else { return };
        if !TRANSPARENT.contains(&name) {
            code[index..].fill(Some(String::new()));
            code[index] = Some(opaque_cell(name, arguments, source));
            return;
        }
        code[index] = Some(captured_output(name, arguments));
    }
}

fn split_name(magic: &str) -> (&str, &str) {
    let rest = magic.trim_start_matches(is_word);
    (&magic[..magic.len() - rest.len()], rest.trim())
}

/// `%%capture out` binds a name.
fn captured_output(name: &str, arguments: &str) -> String {
    let variable = arguments.split_whitespace().find(|word| name == "capture" && word.chars().all(is_word));
    variable.map_or(String::new(), |variable| format!("{variable} = input()"))
}

/// What a cell does whose body is no Python, or has a scope of its own.
fn opaque_cell(name: &str, arguments: &str, source: &str) -> String {
    match name {
        "timeit" => unknown_use(source),
        _ if BINDS_NAMES.contains(&name) => UNKNOWN_BINDINGS.into(),
        _ => expansions(arguments),
    }
}

/// A statement that binds nothing, but may change whatever some code names.
fn unknown_use(code: &str) -> String {
    let is_name = |word: &&str| word.starts_with(|first: char| !first.is_numeric()) && !is_keyword(word);
    let names: Vec<&str> = code.split(|letter| !is_word(letter)).filter(is_name).collect();
    format!("{UNKNOWN_USE}[{}])", names.join(", "))
}

/// Fills in the Python for each line that is a command. Only a line that starts a statement can be one.
fn translate_lines(own: &[&str], code: &mut [Option<String>]) {
    let candidates: Vec<usize> =
        (0..own.len()).filter(|index| code[*index].is_none() && command(own[*index]).is_some()).collect();
    for index in candidates {
        if code[index].is_some() || !starts_statement(own, code, index) {
            continue;
        }
        code[index] = command(own[index]);
        let continued = own[index..].iter().take_while(|line| line.trim_end().ends_with('\\')).count();
        if !is_timed(own[index]) {
            code.iter_mut().skip(index + 1).take(continued).for_each(|next| *next = Some(String::new()));
        }
    }
}

/// Whether a line is outside all brackets and strings, and does not continue the one before.
fn starts_statement(own: &[&str], code: &[Option<String>], index: usize) -> bool {
    // Python before the last command has ended there.
    let first = code[..index].iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let mut ends_well = true;
    let mut is_in_string = false;
    Tree::parse(&own[first..index].concat()).top().for_each_nested(&mut |placed| {
        let leaves_open = |quotes: &&str| placed.line().text().matches(quotes).count() % 2 == 1;
        ends_well = placed.line().syntax().is_ok();
        is_in_string |= !ends_well && ["\"\"\"", "'''"].iter().any(leaves_open);
    });
    ends_well && !is_in_string
}

fn is_timed(line: &str) -> bool {
    line.trim_start().starts_with("%time ")
}

/// The Python for a line, if that is a command of IPython's.
fn command(line: &str) -> Option<String> {
    let text = line.trim();
    let indent = &line[..line.len() - line.trim_start().len()];
    let python = if is_timed(line) {
        // Of the same length, so that the statement keeps its columns.
        text.replacen("%time ", "pass; ", 1)
    } else if let Some(magic) = text.strip_prefix('%') {
        line_magic(magic)
    } else if text.starts_with('!') {
        expansions(text)
    } else if text.starts_with('?') || is_help(text) {
        "pass".into()
    } else if let Some((targets, own)) = assigned_command(text) {
        format!("{}; {targets}= input()", own.strip_prefix('%').map_or_else(|| expansions(own), line_magic))
    } else {
        line_magic(bare_magic(text)?)
    };
    Some(format!("{indent}{python}"))
}

fn line_magic(magic: &str) -> String {
    match split_name(magic) {
        ("run", arguments) => {
            let module = arguments.strip_suffix(".py").map(|path| path.trim_start_matches("./").replace('/', "."));
            let module =
                module.filter(|module| module.split('.').all(|part| !part.is_empty() && part.chars().all(is_word)));
            module.map_or(UNKNOWN_BINDINGS.into(), |module| format!("from {module} import *  {RUN_AS_SCRIPT}"))
        }
        ("timeit", code) => unknown_use(code),
        (name, code) if RUNS_CODE.contains(&name) && !may_bind(code) => unknown_use(code),
        (name, code) if RUNS_CODE.contains(&name) || BINDS_NAMES.contains(&name) => {
            format!("{}; {UNKNOWN_BINDINGS}", unknown_use(code))
        }
        (_, arguments) => expansions(arguments),
    }
}

/// Whether a line of Python may bind a name. The keyword of an argument binds none.
fn may_bind(code: &str) -> bool {
    let assigns = code.split(';').any(|statement| statement.split('(').next().is_some_and(|start| start.contains('=')));
    assigns
        || code.contains(":=")
        || ["import", "del", "for", "with"].iter().any(|word| find_word(code, word).next().is_some())
}

/// IPython evaluates `{expression}` and `$name` in a command.
fn expansions(command: &str) -> String {
    command.find(['{', '$']).map_or("pass".into(), |first| unknown_use(&command[first..]))
}

/// `np.sum?`
fn is_help(text: &str) -> bool {
    text.ends_with('?') && text.chars().all(|letter| is_word(letter) || ".*?".contains(letter))
}

/// The two sides of `files = !ls`.
fn assigned_command(text: &str) -> Option<(&str, &str)> {
    let (targets, value) = text.split_once('=')?;
    let are_names = targets.chars().all(|letter| is_word(letter) || ",. ".contains(letter));
    (are_names && value.trim_start().starts_with(['!', '%'])).then_some((targets, value.trim_start()))
}

/// A magic such as `pip install x`, whose `%` may be left out.
fn bare_magic(text: &str) -> Option<&str> {
    const USUAL: [&str; 8] = ["cd", "conda", "load_ext", "ls", "matplotlib", "pip", "run", "timeit"];
    let (name, rest) = text.split_once(' ')?;
    let is_argument = rest.starts_with(is_word) && !is_keyword(split_name(rest).0);
    (USUAL.contains(&name) && is_argument).then_some(text)
}
