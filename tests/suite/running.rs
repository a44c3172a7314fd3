//! NumPy files on the command line, and runs that the server is asked for.

use std::io::{Cursor, Read, Write};
use std::process::Command;

use serde_json::{Value, json};

use crate::client::{Client, URI, position};
use crate::support::{BINARY, example};

const PROGRAM: &str = r#"@R.function
def main(x: R.Tensor(("n", 3), "int16"), scale: R.Tensor((), "bfloat16")):
    return (R.sum(x, axis=1), R.multiply(scale, scale))
"#;

fn array(descr: &str, is_fortran: bool, shape: &str, bytes: &[u8]) -> Vec<u8> {
    let order = if is_fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), bytes].concat()
}

fn archive(arrays: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        archive.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// The archive that `run` writes for these inputs, or what it says with status 2.
fn run(inputs: &[u8]) -> Result<Vec<u8>, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.py"), PROGRAM).unwrap();
    std::fs::write(folder.path().join("in.npz"), inputs).unwrap();
    let arguments = ["run", "a.py", "--inputs", "in.npz", "--outputs", "out.npz"];
    let output = Command::new(BINARY).args(arguments).current_dir(&folder).output().unwrap();
    let written = std::fs::read(folder.path().join("out.npz"));
    assert_eq!(output.status.code(), Some(if written.is_ok() { 0 } else { 2 }));
    written.map_err(|_| String::from_utf8(output.stderr).unwrap())
}

fn scale() -> Vec<u8> {
    array("<f4", false, "()", &1.5f32.to_le_bytes())
}

#[test]
fn arrays_are_read_in_any_order_of_bytes_and_axes() {
    let little = array("<i2", false, "(2, 3)", &[1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0]);
    let big_and_transposed = array(">i2", true, "(2, 3)", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]);
    for x in [little, big_and_transposed] {
        let written = run(&archive(&[("arr_0", &x), ("arr_1", &scale())])).unwrap();
        let mut written = zip::ZipArchive::new(Cursor::new(written)).unwrap();
        let mut entry = |name: &str| {
            let mut bytes = Vec::new();
            written.by_name(name).unwrap().read_to_end(&mut bytes).unwrap();
            npyz::NpyFile::new(Cursor::new(bytes)).unwrap()
        };
        assert_eq!(entry("arr_0.npy").into_vec::<i16>().unwrap(), [6, 15]);
        assert_eq!(entry("arr_1.npy").into_vec::<f32>().unwrap(), [2.25]);
    }
}

#[test]
fn inputs_come_by_name_or_position_from_several_files() {
    let folder = tempfile::tempdir().unwrap();
    let x = array("<i2", false, "(1, 3)", &[1, 0, 2, 0, 3, 0]);
    let sums = array("<i2", false, "(1,)", &[6, 0]);
    let files = [
        ("a.py", PROGRAM.into()),
        ("x.npy", x.clone()),
        ("scale.npy", scale()),
        ("named.npz", archive(&[("spare", &x), ("scale", &scale()), ("x", &x)])),
        ("right.npz", archive(&[("sums", &sums), ("square", &array("<f4", false, "()", &2.25f32.to_le_bytes()))])),
        ("wrong.npz", archive(&[("sums", &sums), ("square", &scale())])),
    ];
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    let run = |options: &str| {
        let output =
            Command::new(BINARY).args(["run", "a.py"]).args(options.split(' ')).current_dir(&folder).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    for inputs in ["named.npz", "x.npy --inputs scale.npy", "scale=scale.npy --inputs x.npy"] {
        assert_eq!(run(&format!("--inputs {inputs} --expect right.npz")), (0, "equal results\n".into()), "{inputs}");
    }
    let cases = [
        ("--inputs x=x.npy", 0, "arr_0: int16[1] = [6]"),
        ("--inputs x=x.npy", 0, "nothing is given for `scale`"),
        ("--inputs named.npz --inputs x=x.npy", 2, "`x` is given twice"),
        ("--inputs named.npz --size n=2", 2, "`--size` makes `n` 2, but the inputs make it 1"),
        ("--inputs named.npz --expect wrong.npz", 1, "result 1 differs in 1 of 1 elements, by up to 0.75"),
        ("--inputs named.npz --expect wrong.npz --atol 1", 0, "equal results"),
    ];
    for (options, status, expected) in cases {
        let (found, said) = run(options);
        assert!(found == status && said.contains(expected), "{options}: {found}, {said}");
    }
}

#[test]
fn a_wrong_input_is_named() {
    let with = |x: Vec<u8>| archive(&[("arr_0", &x), ("arr_1", &scale())]);
    let cases = [
        (archive(&[("arr_0", &scale())]), "`main` takes 2 inputs, but is given 1"),
        (archive(&[("y", &scale())]), "no input is called `y`, and nothing is given for `x`, `scale`"),
        (with(array("<i2", false, "(1, 2)", &[0; 4])), "`x` has shape (1, 3), but is given (1, 2)"),
        (with(array("<i2", false, "(3,)", &[0; 6])), "`x` has rank 2, but is given int16 of shape (3,)"),
        (with(array("|u1", false, "(1, 3)", &[0; 3])), "`x` holds int16, but is given uint8 of shape (1, 3)"),
        (with(array("<c8", false, "()", &[0; 8])), "`arr_0`: its dtype '<c8' is not supported"),
        (with(array("<i2", false, "(1, 3)", &[0; 5])), "`arr_0`: it is cut short"),
        (with(array("<i2", false, "(1000000000000, 3)", &[])), "more elements than the budget allows"),
        (with(array("<i2", false, &"[".repeat(60), &[])), "it is damaged"),
        (with(array("<i2", false, "(4294967296, 4294967296, 0)", &[])), "it is damaged"),
        (with(b"\x93NUMPY\x02\x00\xff\xff\xff\xff".into()), "it is damaged"),
        (scale(), "this is not an archive that `numpy.savez` wrote"),
    ];
    for (inputs, expected) in cases {
        let message = run(&inputs).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

fn ask_to_compare(client: &mut Client, line: u32, other: Value) -> i64 {
    let cursor = json!({"uri": URI, "version": 0, "position": position([line, 4])});
    client.ask("workspace/executeCommand", json!({"command": "tvmscript.compareRuns", "arguments": [cursor, other]}))
}

#[test]
fn the_server_compares_a_function_with_another_version() {
    let (mut client, text) = (Client::start(json!({})), example("matmul.py"));
    client.open(&text);
    let mut compare = |other: Value| {
        let id = ask_to_compare(&mut client, 13, other);
        let response = client.response(id);
        response["result"].as_str().or(response["error"]["message"].as_str()).unwrap().to_string()
    };
    assert!(
        compare(json!({"text": text.replace("i, j, k in T.grid(M, 32, 64)", "k, j, i in T.grid(64, 32, M)")}))
            .contains("same results")
    );
    assert!(compare(json!({"text": text.replace("= 0.0", "= 1.0")})).starts_with("`C` differs in "));
    assert_eq!(
        compare(json!({"text": text.replace("B[vk, vj]", "B[vk, vj + 1]")})),
        "in the other version, when i = 0, j = 31, k = 0, B[0, 32] is read, but B has shape (64, 32) (line 20)"
    );
    assert!(compare(json!({"text": text})).ends_with("this version and the other version are the same program"));
    assert_eq!(compare(json!({"definition": "Expected"})), "this file has no other definition `Expected`");
}

#[test]
fn a_comparison_can_be_cancelled() {
    let endless = "@T.prim_func\ndef main(A: T.Buffer((1,), \"int32\")):\n    while A[0] > 0:\n        A[0] = 1\n";
    let mut client = Client::start(json!({}));
    client.open(endless);
    let id = ask_to_compare(&mut client, 2, json!({"text": endless.replace("= 1", "= 2")}));
    // The answer to a later request shows that the server has taken this one up.
    client.actions([2, 4]);
    client.notify("$/cancelRequest", json!({"id": id}));
    assert_eq!(client.response(id)["error"]["code"], -32800);
}
