//! The library's top-level modules form layers: none imports one that imports it, however indirectly.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// For each module, those that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

#[test]
fn no_modules_import_each_other() {
    let imports = imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    // One of these is named directly and the other through a re-export, so both ways are seen.
    assert!(imports["ops"].contains("tensor") && imports["reference"].contains("activation"));
    if let Some(circle) = circle(&imports) {
        panic!("these modules import each other: {}", circle.join(" → "));
    }
}

#[test]
fn a_circle_is_found_however_it_is_spelled() {
    let src = tempfile::tempdir().unwrap();
    fs::create_dir(src.path().join("b")).unwrap();
    let write = |file, text| fs::write(src.path().join(file), text).unwrap();
    write("lib.rs", "mod a; mod b; mod c; pub use c::inner::{Other, Thing};");
    write("a.rs", "use crate::{b::{self, X}, simt};");
    write("b/mod.rs", "use super::Thing; // Unlike crate::a.");
    write("c.rs", "");
    assert_eq!(circle(&imports(src.path())), None);

    write("c.rs", "fn f() { crate::a::g() }");
    assert_eq!(circle(&imports(src.path())).unwrap(), ["a", "b", "c", "a"]);
}

fn imports(src: &Path) -> Imports {
    let mut named = Imports::new();
    for entry in fs::read_dir(src).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if module != "lib" {
            named.insert(module, names_from_root(&path, 1));
        }
    }
    // The module behind each name at the crate's root.
    let mut homes = BTreeMap::from_iter(named.keys().map(|name| (name.clone(), name.clone())));
    for statement in tokens(&src.join("lib.rs")).split(|token| token == ";") {
        let path = Vec::from_iter(statement.iter().skip_while(|token| *token != "use").skip(1));
        if let Some((&module, items)) = path.split_first().filter(|(m, _)| named.contains_key(**m))
        {
            for &item in items.iter().filter(|item| item.starts_with(char::is_alphabetic)) {
                homes.entry(item.clone()).or_insert(module.clone());
            }
        }
    }
    for (module, names) in &mut named {
        *names = names.iter().filter_map(|name| homes.get(name).cloned()).collect();
        names.remove(module);
    }
    named
}

/// What a file or a folder takes from the crate's root, which is `depth` modules above it.
fn names_from_root(path: &Path, depth: usize) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            let path = entry.unwrap().path();
            let depth = if path.ends_with("mod.rs") { depth } else { depth + 1 };
            names.extend(names_from_root(&path, depth));
        }
        return names;
    }
    let tokens = tokens(path);
    for start in 0..tokens.len() {
        for root in [vec!["crate", ":", ":"], ["super", ":", ":"].repeat(depth)] {
            let (head, rest) = tokens[start..].split_at_checked(root.len()).unwrap_or_default();
            if head == root {
                names.extend(first_segments(rest));
            }
        }
    }
    names
}

/// `a` of `a::b`, and `a` and `c` of `{a::b, c::{d, e}}`.
fn first_segments(tokens: &[String]) -> Vec<String> {
    let (mut segments, mut depth) = (Vec::new(), 0);
    for pair in tokens.windows(2) {
        match pair[0].as_str() {
            "{" => depth += 1,
            "}" => depth -= 1,
            name if depth == 0 => segments.push(name.to_owned()),
            _ => {}
        }
        if depth == 0 {
            break;
        }
        if depth == 1 && (pair[0] == "{" || pair[0] == ",") {
            segments.push(pair[1].clone());
        }
    }
    segments
}

/// The words and the punctuation of a file. Comments are left out, since a link is no import.
fn tokens(file: &Path) -> Vec<String> {
    let mut spaced = String::new();
    for line in fs::read_to_string(file).unwrap().lines() {
        let code = line.split_once("//").map_or(line, |(code, _)| code);
        for character in code.chars().chain([' ']) {
            if character.is_alphanumeric() || character == '_' {
                spaced.push(character);
            } else {
                spaced.extend([' ', character, ' ']);
            }
        }
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// A chain of imports that ends at a module which it has passed.
fn circle(imports: &Imports) -> Option<Vec<String>> {
    fn extend(chain: &[String], imports: &Imports) -> Option<Vec<String>> {
        let (last, earlier) = chain.split_last()?;
        if let Some(start) = earlier.iter().position(|module| module == last) {
            return Some(chain[start..].to_vec());
        }
        let longer = |next| [chain, std::slice::from_ref(next)].concat();
        imports[last].iter().find_map(|next| extend(&longer(next), imports))
    }
    imports.keys().find_map(|module| extend(std::slice::from_ref(module), imports))
}
