//! The shape of the source, which no compiler guards. `docs/architecture.md` gives the reasons.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::lake::repository;

const MAX_LINES: usize = 12_000;
const MAX_FILES_OF_A_TYPE: usize = 8;

/// Each Rust file under a folder, by its path from there without the ending.
pub(crate) fn sources(folder: &Path) -> BTreeMap<PathBuf, String> {
    let files = walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
    let source = |file: PathBuf| {
        (file.strip_prefix(folder).unwrap().with_extension(""), std::fs::read_to_string(&file).unwrap())
    };
    files.filter(|file| file.extension().is_some_and(|ending| ending == "rs")).map(source).collect()
}

fn crates() -> impl Iterator<Item = PathBuf> {
    let hosts = std::fs::read_dir(repository().join("host")).unwrap().map(|entry| entry.unwrap().path());
    hosts.chain(["policies", "policies/portable"].map(|path| repository().join(path))).map(|path| path.join("src"))
}

#[test]
fn no_crate_is_too_long_and_each_says_what_it_is_for() {
    for folder in crates() {
        let files = sources(&folder);
        let lines: usize = files.values().map(|text| text.lines().count()).sum();
        assert!((1..=MAX_LINES).contains(&lines), "{folder:?} has {lines} lines.");
        let root = files.get(Path::new("lib")).or(files.get(Path::new("main"))).unwrap();
        assert!(root.starts_with("//! "), "{folder:?}");
    }
}

#[test]
fn no_type_but_the_parser_is_spread_over_many_files() {
    let block = Regex::new(r"(?m)^impl(?:<[^>]*>)? (?:.* for )?(\w+)").unwrap();
    for folder in crates() {
        let mut files = BTreeMap::<_, BTreeSet<_>>::new();
        for (file, text) in sources(&folder) {
            for found in block.captures_iter(&text) {
                files.entry(found[1].to_owned()).or_default().insert(file.clone());
            }
        }
        files.retain(|name, files| name != "Cursor" && files.len() > MAX_FILES_OF_A_TYPE);
        assert!(files.is_empty(), "{folder:?}: {files:#?}");
    }
}

/// What is left once all that lies on no cycle is taken away.
fn cycles(mut edges: BTreeSet<(PathBuf, PathBuf)>) -> BTreeSet<(PathBuf, PathBuf)> {
    edges.retain(|(from, to)| from != to);
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| used.contains(from) && users.contains(to));
        if edges.len() == before {
            return edges;
        }
    }
}

#[test]
fn the_engines_files_and_folders_import_in_one_direction() {
    let files = sources(&repository().join("host/engine/src"));
    let (path, mut imports) = (Regex::new(r"\b(crate|super)((?:::[a-z_]+)+)").unwrap(), BTreeSet::new());
    for (file, text) in files.iter().filter(|(file, _)| *file != Path::new("lib")) {
        let code = text.split("#[cfg(test)]").next().unwrap().lines().filter(|line| !line.trim().starts_with("//"));
        for found in code.flat_map(|line| path.captures_iter(line)) {
            let start = if &found[1] == "crate" { Path::new("") } else { file.parent().unwrap() };
            let named = start.join(found[2][2..].replace("::", "/"));
            let used = named.ancestors().find(|module| files.contains_key(*module));
            imports.insert((file.clone(), used.unwrap_or_else(|| panic!("{file:?} names {}.", &found[0])).to_owned()));
        }
    }
    assert!(imports.len() > files.len());
    let top = |file: &PathBuf| file.iter().take(1).collect::<PathBuf>();
    assert_eq!(cycles(imports.iter().map(|(from, to)| (top(from), top(to))).collect()), BTreeSet::new());
    assert_eq!(cycles(imports), BTreeSet::new());
}
