//! Checks how the top-level modules depend on each other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

/// For each top-level module, the others that its files name.
fn dependencies() -> BTreeMap<String, BTreeSet<String>> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mention = Regex::new(r"crate::(?:([a-z_]+)|\{([^}]*)\})").unwrap();
    let mut graph = BTreeMap::<_, BTreeSet<_>>::new();
    for file in WalkDir::new(&source).into_iter().map(|entry| entry.unwrap().into_path()) {
        let Ok(text) = fs::read_to_string(&file) else { continue };
        let top = Path::new(file.strip_prefix(&source).unwrap().iter().next().unwrap());
        let module = top.file_stem().unwrap().display().to_string();
        let lists = mention.captures_iter(&text).filter_map(|it| it.get(1).or(it.get(2)));
        let named = lists.flat_map(|list| list.as_str().split(',')).map(|it| it.trim().to_owned());
        graph.entry(module.clone()).or_default().extend(named.filter(|it| *it != module));
    }
    graph
}

#[test]
fn nothing_imports_the_command_line() {
    let graph = dependencies();
    assert!(graph["cli"].contains("launch"), "the imports were not found");
    let importers: Vec<_> = graph.iter().filter(|(_, used)| used.contains("cli")).collect();
    assert_eq!(importers, []);
}

#[test]
fn the_box_knows_nothing_of_its_workloads() {
    let graph = dependencies();
    for module in ["launch", "plan", "session", "runtime", "init", "protocol"] {
        for specific in ["workloads", "debugger", "findings"] {
            assert!(!graph[module].contains(specific), "{module} imports {specific}");
        }
    }
}

#[test]
fn there_is_no_cycle() {
    let mut remaining = dependencies();
    // Removing the modules that need no remaining one empties the graph, unless it has a cycle.
    loop {
        let before: BTreeSet<_> = remaining.keys().cloned().collect();
        remaining.retain(|_, used| !used.is_disjoint(&before));
        if remaining.len() == before.len() {
            break;
        }
    }
    assert_eq!(remaining, BTreeMap::new());
}
