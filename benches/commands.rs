//! Times each command as a process, with its peak memory: `cargo bench --bench commands -- [FILE...]`.
//!
//! Without files it generates inputs of several shapes at two sizes. A command that does not apply is left out.

#![allow(clippy::print_stdout, clippy::unwrap_used, reason = "a benchmark prints its results and may panic")]

mod support;

use std::path::Path;
use std::process::{Command, Stdio};

use support::inputs::{self, Input};
use support::{BINARY, Samples, measure_each};
use wait4::Wait4;

const RUNS: usize = 5;

/// `@` stands for the input.
const ON_FILES: &[&str] = &["check @", "test @", "migrate @"];
const ON_DEFINITIONS: &[&str] = &[
    "print @",
    "print @ --format json",
    "diff @ @",
    "apply @ --pass DeadCodeElimination",
    "apply @ --pass CanonicalizeBindings",
    "apply @ --pipeline fuse",
    "apply @ --pipeline lower",
    "apply @ --schedule split.py",
    "run @",
];
const WITHOUT_INPUT: &[&str] = &["explain race", "list operators", "completions bash"];

fn time(commands: &[&str], folder: &Path, input: &str, samples: &mut Samples) {
    for command in commands {
        let run = || {
            let words = command.split(' ').map(|word| if word == "@" { input } else { word });
            let mut process = Command::new(BINARY);
            process.args(words).current_dir(folder).stdout(Stdio::null()).stderr(Stdio::null());
            process.spawn().unwrap().wait4().unwrap()
        };
        if !run().status.success() {
            continue;
        }
        let name = command.replace(" @", "");
        for _ in 0..RUNS {
            let used = samples.time(&name, run);
            samples.add(&format!("{name}, peak MB"), used.rusage.maxrss as f64 / 1e6);
        }
    }
}

fn one_file(input: &Input) -> Samples {
    let (folder, mut samples) = (tempfile::tempdir().unwrap(), Samples::default());
    let name = Path::new(&input.name).file_name().unwrap().to_str().unwrap();
    std::fs::write(folder.path().join(name), &input.text).unwrap();
    std::fs::write(folder.path().join("split.py"), "sch.split(sch.get_loops('B1')[0], [2, None])").unwrap();
    time(&[ON_FILES, ON_DEFINITIONS].concat(), folder.path(), name, &mut samples);
    samples
}

fn many_files(count: usize) -> Samples {
    let (folder, mut samples) = (tempfile::tempdir().unwrap(), Samples::default());
    for index in 0..count {
        std::fs::write(folder.path().join(format!("test_{index}.py")), inputs::tests(10)).unwrap();
    }
    time(ON_FILES, folder.path(), ".", &mut samples);
    samples
}

fn main() {
    measure_each(one_file);
    let few = many_files(100);
    few.print("100 files", None);
    many_files(1000).print("1000 files", Some(&few));
    let mut samples = Samples::default();
    time(WITHOUT_INPUT, Path::new("."), "", &mut samples);
    samples.print("No input", None);
}
