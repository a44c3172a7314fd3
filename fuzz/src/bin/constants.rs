//! Reads bytes as TVM's table of constants, as one tensor in such a table, and as NumPy's `.npy` and `.npz`.

#![no_main]

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tvmscript_analyzer::internals::cli::numpy;
use tvmscript_analyzer::internals::table;

const ELEMENTS: usize = 1 << 20;

fn read(bytes: &[u8]) {
    let alone = serde_json::json!({
        "root": 0,
        "nodes": [{"keys": [table::OLDER_KEY], "data": [1]}, {"data": [2]}, {"attrs": {"data": "0"}}],
        "b64ndarrays": [BASE64_STANDARD.encode(bytes)],
    });
    for text in [String::from_utf8_lossy(bytes).into_owned(), alone.to_string()] {
        for constants in table::read(&text).into_iter().flatten().filter_map(|(_, constants)| constants) {
            let written = table::read(table::literal(&constants).trim_matches('"')).unwrap().remove(0).1.unwrap();
            assert!(written.iter().map(table::payload).eq(constants.iter().map(table::payload)));
        }
    }
    let archived = numpy::read_archive(std::io::Cursor::new(bytes), ELEMENTS).unwrap_or_default();
    archived
        .into_iter()
        .map(|(_, tensor)| tensor)
        .chain(numpy::read_array(bytes, ELEMENTS))
        .for_each(|tensor| drop(tensor.text()));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tvmscript_fuzz::with_stack(|| read(bytes)));
tvmscript_fuzz::mutator!(json);
