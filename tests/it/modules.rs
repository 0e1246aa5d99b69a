//! The folders of `src` import one another only in the order of the table in `src/lib.rs`, so they
//! form no cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each folder's row, counted from the top.
fn rows_in(text: &str) -> BTreeMap<&str, usize> {
    let first_cells = text.lines().filter_map(|line| line.split('|').nth(1));
    let mut rows = BTreeMap::new();
    for (row, cell) in first_cells.enumerate() {
        rows.extend(cell.split('`').skip(1).step_by(2).map(|name| (name, row)));
    }
    rows
}

fn sources_in(folder: &Path) -> Vec<PathBuf> {
    let mut sources = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            sources.extend(sources_in(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.push(path);
        }
    }
    sources
}

/// The first name of each path that starts at the crate's root, also within `crate::{a, b::c}`.
fn imports_in(code: &str) -> BTreeSet<&str> {
    let code_lines = code.lines().filter(|line| !line.trim().starts_with("//"));
    let paths = code_lines.flat_map(|line| line.split("crate::").skip(1));
    paths
        .flat_map(|path| match path.strip_prefix('{') {
            Some(group) => group.split(',').collect(),
            None => vec![path],
        })
        .filter_map(|path| {
            path.trim()
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()
        })
        .collect()
}

fn forbidden<'a>(rows: &BTreeMap<&str, usize>, folder: &str, code: &'a str) -> Vec<&'a str> {
    let is_not_below = |other: &&str| rows.get(other).is_some_and(|row| *row <= rows[folder]);
    let others = imports_in(code).into_iter().filter(|name| *name != folder);
    others.filter(is_not_below).collect()
}

#[test]
fn a_folder_imports_only_from_the_rows_below_its_own() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let table = fs::read_to_string(src.join("lib.rs")).unwrap();
    let rows = rows_in(&table);
    let mut faults = Vec::new();
    for path in sources_in(&src) {
        let Some(folder) = path
            .strip_prefix(&src)
            .unwrap()
            .parent()
            .unwrap()
            .iter()
            .next()
        else {
            continue;
        };
        let folder = folder.to_str().unwrap();
        assert!(
            rows.contains_key(folder),
            "add {folder} to src/lib.rs's table"
        );
        for import in forbidden(&rows, folder, &fs::read_to_string(&path).unwrap()) {
            faults.push(format!("{} imports {import}", path.display()));
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn an_import_from_above_or_from_the_same_row_is_noticed() {
    let rows = rows_in("| `top` | |\n| `left`, `right` | |\n| `bottom` | |");
    let code = "use crate::{bottom, top::A};\nuse crate::left::B;\nfn f() { crate::right::g() }";
    assert_eq!(forbidden(&rows, "left", code), ["right", "top"]);
}
