//! What the command line does with files, folders and settings.

use crate::support::{example, folder, run};

#[test]
fn the_readme_example_prints_what_the_readme_shows() {
    let root = crate::support::root();
    let readme = std::fs::read_to_string(root.join("README.md")).unwrap();
    let arguments = readme.lines().find_map(|line| line.strip_prefix("cargo run --release -- ")).unwrap();
    let shown = readme.split("```diff\n").nth(1).unwrap().split("```").next().unwrap();
    let outcome = run(root, arguments, "");
    assert!(outcome.stdout.contains(shown), "{}{}", outcome.stdout, outcome.stderr);
}

#[test]
fn check_searches_folders_and_goes_on_past_an_unreadable_file() {
    let broken = example("matmul.py").replace("B[vk, vj]", "B[vk]");
    let folder = folder(&[
        ("good.py", &example("graph.py")),
        ("deep/bad.py", &broken),
        ("deep/notes.txt", &broken),
        ("plain.py", "print(undefined"),
    ]);
    let outcome = run(folder.path(), "check", "");
    assert_eq!((outcome.status, outcome.stderr.as_str()), (1, "1 error and 0 warnings in 3 files\n"));
    assert!(
        outcome.stdout.contains("error[index-count]") && outcome.stdout.contains("bad.py:20:38"),
        "{}",
        outcome.stdout
    );

    std::fs::write(folder.path().join("latin.py"), b"# caf\xe9\n").unwrap();
    let outcome = run(folder.path(), "check latin.py absent.py deep", "");
    assert_eq!(outcome.status, 2);
    assert!(
        outcome.stdout.contains("index-count")
            && outcome.stderr.contains("latin.py: the file is not UTF-8")
            && outcome.stderr.contains("absent.py: ")
    );
}

#[test]
fn a_dash_is_standard_input() {
    let folder = folder(&[]);
    assert!(
        run(folder.path(), "apply - --pass DeadCodeElimination", &example("graph.py"))
            .stdout
            .contains("bias = R.add(half, half)  # both operands are constants\n            y = ")
    );
    assert_eq!(run(folder.path(), "apply - --pass DeadCodeElimination --write", &example("graph.py")).status, 2);
}

#[test]
fn the_nearest_settings_file_applies() {
    let classic = "@T.prim_func\ndef f():\n    with T.block('b'):\n        T.evaluate(0)\n";
    let folder = folder(&[
        ("pyproject.toml", "[tool.tvmscript]\ntvm-version = '0.27'\n"),
        ("new/pyproject.toml", "[tool.other]\n"),
        ("new/k.py", classic),
        ("old/tvmscript.toml", "tvm-version = '0.19.0'\n"),
        ("old/k.py", classic),
        ("typo/tvmscript.toml", "tvm_version = '0.19'\n"),
        ("typo/k.py", classic),
    ]);
    assert_eq!(
        ["new", "old", "typo"].map(|project| run(folder.path(), &format!("check {project}"), "").status),
        [1, 0, 2]
    );
    assert!(run(folder.path(), "check typo", "").stderr.contains("unknown field `tvm_version`"));
}

#[cfg(unix)]
#[test]
fn write_replaces_the_file_whole_or_not_at_all() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let steps = example("tile.py");
    let folder = folder(&[
        ("real.py", &example("matmul.py")),
        ("good.py", &steps),
        ("bad.py", &format!("{steps}sch.reorder(j, j)\n")),
    ]);
    let (real, link) = (folder.path().join("real.py"), folder.path().join("link.py"));
    let set_mode = |mode| std::fs::set_permissions(&real, std::fs::Permissions::from_mode(mode)).unwrap();
    let text = || std::fs::read_to_string(&real).unwrap();
    symlink(&real, &link).unwrap();

    assert_eq!(run(folder.path(), "apply link.py --schedule bad.py --write", "").status, 1);
    set_mode(0o444);
    assert_eq!(run(folder.path(), "apply link.py --schedule good.py --write", "").status, 2);
    assert_eq!(text(), example("matmul.py"));

    set_mode(0o750);
    let printed = run(folder.path(), "apply link.py --schedule good.py", "").stdout;
    assert_eq!(run(folder.path(), "apply link.py --schedule good.py --write", "").status, 0);
    assert_eq!(text(), printed);
    assert!(link.is_symlink() && real.metadata().unwrap().permissions().mode() & 0o777 == 0o750);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 4);
}

#[test]
fn an_error_that_a_test_expects_stays_an_error_and_says_so() {
    let test = "with pytest.raises(ValueError):\n    @T.prim_func\n    def wrong():\n        T.evaluate(missing)\n";
    let outcome = run(folder(&[]).path(), "check -", &format!("from tvm.script import tirx as T\n{test}"));
    assert_eq!(outcome.status, 1);
    assert!(outcome.stdout.contains("`missing` is not defined (the test expects an error here)"), "{}", outcome.stdout);
}

#[test]
fn the_projects_release_settles_a_forgotten_flag() {
    let kernel = example("matmul.py").replace("(s_tir=True)", "");
    let check = |files: &[(&str, &str)]| {
        let outcome =
            run(folder(&[&[("src/a.py", &kernel[..]), (".git/HEAD", "")], files].concat()).path(), "check", "");
        (outcome.status, outcome.stdout.contains("checked as TVM 0.24"))
    };
    let installed = |version| {
        let stated = format!("__version__ = version = '{version}'\n");
        check(&[
            ("requirements.txt", "apache-tvm==0.27.0\n"),
            (".venv/pyvenv.cfg", "home = /usr/bin\nversion = 3.12.1\n"),
            (".venv/lib/python3.12/site-packages/tvm/_version.py", &stated),
        ])
    };
    assert_eq!(check(&[]), (0, true));
    assert_eq!(check(&[("requirements.txt", "# apache-tvm==0.27.0\napache-tvm>=0.20\n")]), (0, true));
    assert_eq!(check(&[("requirements.txt", "numpy\napache-tvm==0.27.0.post1  # for Relax\n")]), (1, false));
    assert_eq!(check(&[("pyproject.toml", "[project]\ndependencies = [\"apache_tvm == 0.24.*\"]\n")]), (0, false));
    assert_eq!(installed("0.24.0"), (0, false));
    assert_eq!(installed("0.27.dev0"), (0, true));
}

#[test]
fn a_table_of_constants_dates_a_dump() {
    let dump = |attrs: &str| {
        let table = format!(r#"metadata = tvm.ir.load_json("""{{"nodes": [], {attrs}}}""")"#);
        let function = "@R.function\ndef main(x: R.Tensor((2, 2), \"float32\")):\n    return R.matmul(x, x)\n";
        run(folder(&[]).path(), "print -", &format!("{table}\n{function}")).stdout
    };
    assert!(dump(r#""attrs": {"tvm_version": "0.19.0"}"#).contains("out_dtype=\"void\""));
    assert!(dump(r#"\"metadata\": {\"tvm_version\": \"0.25.0\"}"#).contains("out_dtype=\"void\""));
    assert!(dump(r#""attrs": {}"#).contains("out_dtype=None"));
}
