//! Compares the executor with the recorded answers of real Python. `tests/python/README.md` gives the format.

use crate::frontend::{Choices, File, Input, Value, outline};
use crate::syntax::Tree;

/// What `repr(result)` is once a program has run, if that is known.
fn result_of(program: &str) -> Option<String> {
    let file = File { tree: Tree::parse(&format!("{program}\nshown = repr(result)\n")), ..File::default() }.into();
    let choices = Choices { wanted: Some("shown".into()), ..Choices::default() };
    let outline = outline(Input { file, resolver: None, choices: &choices, examples: &Vec::new, impure: &[] });
    outline.globals().get("shown").as_ref().and_then(Value::as_str).map(Into::into)
}

/// The name of each case in a file that is answered wrongly, or not at all although it must be.
fn failures(cases: &str) -> Vec<String> {
    let failure = |case: &str| {
        let (name, _) = case.split_once('\n')?;
        let (program, recorded) = case[name.len()..].rsplit_once("\n# => ").unwrap();
        match result_of(program) {
            Some(result) if result == recorded.trim_end() => None,
            None if name.ends_with('?') => None,
            result => Some(format!("{name}: {result:?}, but Python gives {}", recorded.trim_end())),
        }
    };
    assert!(cases.contains("\n# => "));
    cases.split("# --- ").skip(1).filter_map(failure).collect()
}

/// A test's own thread has too little stack for the deepest calls that are followed.
fn check(cases: &'static str) {
    let thread = std::thread::Builder::new().stack_size(64 << 20).spawn(move || failures(cases));
    assert_eq!(thread.unwrap().join().unwrap(), [] as [String; 0]);
}

#[test]
fn written_programs_give_what_python_gives() {
    check(include_str!("../../../tests/python/written.txt"));
}

#[test]
fn drawn_programs_give_what_python_gives_or_nothing() {
    check(include_str!("../../../tests/python/drawn.txt"));
}
