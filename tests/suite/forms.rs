//! A file as people save it gives the clean file's result, and edits keep its form.

use tvmscript_analyzer::internals::text::lines;
use tvmscript_analyzer::internals::workspace::{Analysis, Encoding, Language};

use crate::offers::taken;
use crate::support::{RELAY, analyse_as, example, folder, run, run_with};

/// It is outdated, has a race, and starts and ends with a function that nothing calls.
const CLASSIC: &str = r#"from tvm.script import ir as I, tir as T, relax as R
@I.ir_module
class Module:
    @R.function(private=True)
    def first(x: R.Tensor((4,), "float32")):
        return x

    @T.prim_func
    def total(A: T.Buffer((4,), "float32"), B: T.Buffer((1,), "float32")):
        for row in T.parallel(4):  # the rows
            with T.block("sum"):
                vi = T.axis.reduce(4, row)
                T.reads(B[0])
                B[0] = B[0] + A[vi]

    @R.function(private=True)
    def last(x: R.Tensor((4,), "float32")):
        return x
"#;

/// Each of these has quick fixes.
const FAULTY: &str = r#"from tvm.script import relax as R
@R.function
def main(x: R.Tensor((4,), "float32"), half: R.Tensor((4,), "float16")):
    with R.dataflow():
        row: R.Tensor((5,), "float32") = R.exp(x)  # the rows
        total = R.add(x, half)
        R.output(total)
    R.print(x)
    return R.exq(row)
"#;

fn samples() -> impl Iterator<Item = (Language, String)> {
    let python = [example("matmul.py"), example("graph.py"), CLASSIC.into(), FAULTY.into()];
    python.into_iter().map(|text| (Language::Python, text)).chain([(Language::Relay, RELAY.into())])
}

fn reports(analysis: &Analysis) -> Vec<(&'static str, u32)> {
    let line = |offset| analysis.document.position(offset, Encoding::Utf8).line;
    analysis.diagnostics().iter().map(|found| (found.rule.code(), line(found.range.start()))).collect()
}

#[test]
fn every_edit_of_another_form_is_that_form_of_the_edit() {
    let forms: [fn(&str) -> String; 6] = [
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r"),
        |text| text.replace("    ", "\t"),
        |text| format!("\u{feff}{text}"),
        |text| text.trim_end().into(),
        |text| text.replace("row", "行").replace("half", "moitié").replace("vi", "vι").replace("the ", "😀 "),
    ];
    for (language, text) in samples() {
        let clean = analyse_as(language, &text);
        let edited = taken(&clean);
        assert!(edited.len() >= 3, "{edited:?}");
        for form in forms {
            let other = analyse_as(language, &form(&text));
            assert_eq!(reports(&other), reports(&clean));
            let [mut expected, mut found] = [
                edited.values().flatten().map(|new| form(new)).collect::<Vec<_>>(),
                taken(&other).into_values().flatten().collect(),
            ];
            expected.sort();
            found.sort();
            assert_eq!(found.len(), expected.len(), "{:?}", form(&text));
            found.iter().zip(&expected).for_each(|(found, expected)| assert_eq!(found, expected));
        }
    }
}

#[test]
fn continuations_and_semicolons_change_no_result() {
    let continued = |text: &str| text.replace(" = ", " = \\\n  ").replace(" in T.", " \\\n in T.");
    let joined = |text: &str| {
        let mut joined = String::new();
        let is_simple = |line: &str| line.starts_with("     ") && !line.contains(['#', '@']) && !line.ends_with(":\n");
        let indent = |line: &str| line.len() - line.trim_start().len();
        for (previous, line) in std::iter::once("").chain(lines(text)).zip(lines(text)) {
            match is_simple(previous) && is_simple(line) && indent(previous) == indent(line) {
                true => joined = format!("{}; {}", joined.trim_end(), line.trim_start()),
                false => joined += line,
            }
        }
        joined
    };
    let meaning = |text: &str| {
        let analysis = analyse_as(Language::Python, text);
        (reports(&analysis).into_iter().map(|(code, _)| code).collect::<Vec<_>>(), analysis.inferred(0))
    };
    for (language, text) in samples().filter(|(language, _)| *language == Language::Python) {
        let edited = taken(&analyse_as(language, &text));
        for other in [continued(&text), joined(&text)] {
            assert_eq!(meaning(&other), meaning(&text));
            for (title, new) in taken(&analyse_as(language, &other)) {
                if let Some(Ok(expected)) = edited.get(&title) {
                    let new = new.unwrap_or_else(|why| panic!("{title}: {why} in\n{other}"));
                    assert_eq!(meaning(&new), meaning(expected), "{title} in\n{other}");
                }
            }
        }
    }
}

#[test]
fn commands_take_any_path_and_write_the_form_that_they_read() {
    let form = |text: &str| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n").replace("    ", "\t"));
    let trace =
        r#"[[["GetSBlock", [], ["product", "matmul"], ["b"]], ["CacheWrite", ["b", []], [0, "local"], ["c"]]], []]"#;
    let commands: [(&str, &[&str]); 5] = [
        (&example("graph.py"), &["apply", "--write", "--pipeline", "tidy"]),
        (&example("matmul.py"), &["apply", "--write", "--schedule", "tile.txt"]),
        (&example("matmul.py"), &["apply", "--write", "--schedule", "trace.json"]),
        (CLASSIC, &["migrate", "--write"]),
        (FAULTY, &["check", "--fix"]),
    ];
    for (text, arguments) in commands {
        let written = |name: &str, form: &dyn Fn(&str) -> String| {
            let (script, settings) = (form(&example("tile.py")), form("rules.unused = 'off'\n"));
            let folder = folder(&[
                (name, &form(text)),
                ("tile.txt", &script),
                ("trace.json", &form(trace)),
                ("tvmscript.toml", &settings),
            ]);
            let outcome = run_with(folder.path(), &[arguments, &[name]].concat(), "");
            let new = std::fs::read_to_string(folder.path().join(name)).unwrap();
            assert_ne!(new, form(text), "{arguments:?}: {}", outcome.stderr);
            new
        };
        assert_eq!(written("my [new] models/é (1) {*}.py", &form), form(&written("plain.py", &|text| text.into())));
    }
}

#[test]
fn a_file_in_another_encoding_is_named_as_such() {
    let folder = folder(&[("good.py", &example("matmul.py"))]);
    let wide: Vec<u8> = "\u{feff}x = 1\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, command) in [
        ("a.py", "migrate a.py --write"),
        ("a.relay", "print a.relay"),
        ("a.txt", "apply good.py --schedule a.txt"),
        ("tvmscript.toml", "check good.py"),
    ] {
        std::fs::write(folder.path().join(name), &wide).unwrap();
        let outcome = run(folder.path(), command, "");
        assert!(outcome.status == 2 && outcome.stderr.contains(&format!("{name}: the file is not UTF-8")), "{command}");
    }
}
