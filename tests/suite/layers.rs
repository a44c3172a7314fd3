//! A module imports only from the rows above it, as `docs/architecture.md` lists them.

use crate::support::{files, root};

/// Each row of the table of layers, by the modules in its first cell.
fn rows() -> Vec<Vec<String>> {
    let manual = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table = manual
        .lines()
        .skip_while(|line| !line.starts_with("| `src/`"))
        .skip(2)
        .take_while(|line| line.starts_with('|'));
    table
        .map(|row| row.split('|').nth(1).unwrap().split(',').map(|name| name.trim_matches([' ', '`']).into()).collect())
        .collect()
}

/// The modules that follow `crate::`, also inside braces.
fn imported(code: &str) -> Vec<&str> {
    fn word(text: &str) -> &str {
        text.trim_start().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()
    }
    let code = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    paths
        .flat_map(|path| path.strip_prefix('{').map_or(vec![word(path)], |group| group.split(',').map(word).collect()))
        .collect()
}

#[test]
fn modules_import_only_from_above() {
    let rows = rows();
    let row = |module: &str| {
        rows.iter()
            .position(|row| row.iter().any(|name| name == module))
            .unwrap_or_else(|| panic!("`{module}` is in no row"))
    };
    let mut faults = Vec::new();
    for path in files("src", "rs") {
        let module = path
            .strip_prefix(root().join("src"))
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs");
        if matches!(module, "lib" | "main") {
            continue;
        }
        let code = std::fs::read_to_string(&path).unwrap();
        faults.extend(
            imported(&code)
                .into_iter()
                .filter(|used| *used != module && row(used) >= row(module))
                .map(|used| format!("{} uses {used}", path.display())),
        );
        let is_outermost = matches!(module, "lsp" | "cli");
        let banned = [
            ("tree_sitter", module == "syntax"),
            ("tokio", is_outermost),
            ("tower_lsp", is_outermost),
            ("std::fs", is_outermost || module == "disk"),
            ("std::io", is_outermost || module == "disk"),
        ];
        faults.extend(
            banned
                .iter()
                .filter(|(name, allowed)| !allowed && code.contains(name))
                .map(|(name, _)| format!("{} uses {name}", path.display())),
        );
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
