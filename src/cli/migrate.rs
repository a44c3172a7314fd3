//! `tvmscript migrate`

use std::path::{Path, PathBuf};

use super::files::{self, File, source_files};
use super::terminal::one_line;
use super::{Failure, Outcome, all_readable, output};
use crate::dialect::{Dialect, Version};
use crate::disk;
use crate::frontend::import_path;
use crate::migrate;
use crate::text::{counted, is_word};
use crate::workspace::drop_later;

#[derive(clap::Args)]
pub struct Options {
    /// Files, or folders to search for Python files, notebooks and Relay files.
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// The TVM release to write for.
    #[arg(long, value_name = "VERSION", default_value_t = Dialect::default().release())]
    to: Version,
    /// Replace the files.
    #[arg(long, conflicts_with = "diff")]
    write: bool,
    /// Print a unified diff. This is the default for more than one file.
    #[arg(long)]
    diff: bool,
    /// Also give a printed program real imports, so that Python can run it.
    #[arg(long)]
    importable: bool,
}

struct Migrated {
    output: String,
    is_changed: bool,
    leftovers: Vec<String>,
}

pub fn run(options: &Options) -> Outcome {
    let latest = Dialect::default().release();
    if options.to > latest {
        return Err(Failure::Unable(format!("the latest release that is known is {latest}")));
    }
    if options.write && options.paths.iter().any(|path| files::is_stdin(path)) {
        return Err(Failure::Unable("`--write` needs a file, not standard input".into()));
    }
    let is_whole = !options.write && !options.diff && matches!(&options.paths[..], [only] if !only.is_dir());
    let migrate = |path: &Path| {
        let file = File::open(path)?;
        let migrated = migrate(&file, options, is_whole);
        drop_later(file);
        migrated
    };
    let results: Vec<Result<Migrated, Failure>> =
        files::for_each_source(source_files(&options.paths), &options.paths, migrate);
    output(&results.iter().flatten().map(|migrated| migrated.output.as_str()).collect::<String>())?;
    let leftovers: Vec<&String> = results.iter().flatten().flat_map(|migrated| &migrated.leftovers).collect();
    leftovers.iter().for_each(|leftover| eprintln!("{}", one_line(leftover)));
    if options.write {
        eprintln!(
            "{} changed",
            counted(results.iter().flatten().filter(|file| file.is_changed).count(), "file", "files")
        );
    }
    all_readable(&results)?;
    match leftovers.len() {
        0 => Ok(()),
        count => Err(Failure::No(format!("{} not converted", counted(count, "place is", "places are")))),
    }
}

fn migrate(file: &File, options: &Options, is_whole: bool) -> Result<Migrated, Failure> {
    let leftover = |left: &migrate::Leftover| format!("{}: {}", file.place(left.range.start()), left.reason);
    if let Some(relay) = &file.analysis.relay {
        return match migrate::relay::to_relax(relay, options.to) {
            Ok(text) => converted(file, text, options, is_whole),
            Err(left) => Ok(Migrated {
                output: String::new(),
                is_changed: false,
                leftovers: left.iter().map(leftover).collect(),
            }),
        };
    }
    let mut migration = migrate::migrate(&file.analysis, options.to).map_err(|why| files::unable(&file.path, why))?;
    if !migration.edits.is_empty() {
        migration.leftovers.extend(commands_that_use_tvm(file));
    }
    let (old, mut new) = (file.text(), file.edited(&migration.edits));
    if options.importable {
        let migrated = File::of(&file.path, new, file.analysis.settings.for_release(options.to))?;
        new = migrated.edited(&migrate::importable(&migrated.analysis));
    }
    let is_changed = new != old;
    if options.write && is_changed {
        files::replace(&file.path, &new)?;
    }
    Ok(Migrated {
        leftovers: migration.leftovers.iter().map(leftover).collect(),
        output: if is_whole {
            new
        } else if options.write {
            String::new()
        } else {
            files::unified_diff(&file.path, &old, &new)
        },
        is_changed,
    })
}

/// The code after a magic such as `%timeit` is not rewritten.
fn commands_that_use_tvm(file: &File) -> Vec<migrate::Leftover> {
    let program = file.analysis.outline.file();
    let mut imported = Vec::new();
    program.tree.top().for_each_nested(&mut |placed| {
        imported.extend(placed.line().imports().filter_map(|written| import_path(program, &placed.source(), written)));
    });
    let is_of_tvm =
        |name: &str| imported.iter().any(|(bound, import)| *bound == name && import.module.starts_with("tvm"));
    let mut commands = file.notebook.as_ref().map_or(Vec::new(), |notebook| notebook.program.hidden_code());
    commands.retain(|(_, names)| names.split(|letter| !is_word(letter)).any(is_of_tvm));
    let reason = "the code of this IPython command uses TVM, and is not rewritten";
    commands.into_iter().map(|(range, _)| migrate::Leftover { range, reason: reason.into() }).collect()
}

/// The Relax for a Relay file goes into a new file beside it.
fn converted(file: &File, text: String, options: &Options, is_whole: bool) -> Result<Migrated, Failure> {
    let path = file.path.with_extension("py");
    let beside = std::path::absolute(&path).and_then(|path| disk::read_within(path.parent().unwrap_or(&path), &path));
    let is_changed = beside.ok().as_ref() != Some(&text);
    if options.write && is_changed {
        files::create(&path, &text)?;
    }
    let output = match (is_whole, options.write || !is_changed) {
        (true, _) => text,
        (_, true) => String::new(),
        _ => files::unified_diff(&path, "", &text),
    };
    Ok(Migrated { output, is_changed, leftovers: Vec::new() })
}
