//! Help for someone who asked for a tensor that isn't there.

use super::error::quoted;

/// A file with no more tensors than this has them all listed.
const MAX_LISTED: usize = 12;
const MAX_SUGGESTED: usize = 3;
/// How many mistyped characters still make a near name.
const MAX_EDITS: usize = 3;
/// Comparing takes quadratic time, and no real name is longer than this.
const MAX_COMPARED_BYTES: usize = 200;

/// What to try in place of `wanted`, given the `names` that exist.
pub(super) fn hint(wanted: &str, names: &[&str]) -> String {
    let list = |names: &[&str]| names.iter().copied().map(quoted).collect::<Vec<_>>().join(", ");
    if names.is_empty() {
        return "the file has no tensors".to_owned();
    }
    if names.len() <= MAX_LISTED {
        return format!("the file has {}", list(names));
    }
    let listing = format!("`qgemm inspect` or `Gguf::tensors` lists all {}", names.len());
    match nearest(wanted, names).as_slice() {
        [] => listing,
        near => format!("the nearest: {}; {listing}", list(near)),
    }
}

fn nearest<'a>(wanted: &str, names: &[&'a str]) -> Vec<&'a str> {
    let wanted = wanted.to_lowercase();
    let mut near: Vec<_> = names
        .iter()
        .filter_map(|&name| Some((distance(&wanted, &name.to_lowercase())?, name)))
        .collect();
    near.sort_by_key(|&(edits, _)| edits);
    near.into_iter().take(MAX_SUGGESTED).map(|(_, name)| name).collect()
}

/// The edits between the two, if `wanted` is a slip for `name` or a part of it.
fn distance(wanted: &str, name: &str) -> Option<usize> {
    if wanted.len().max(name.len()) > MAX_COMPARED_BYTES {
        return None;
    }
    if name.contains(wanted) {
        return Some(0);
    }
    if wanted.chars().count().abs_diff(name.chars().count()) > MAX_EDITS {
        return None;
    }
    Some(strsim::levenshtein(wanted, name)).filter(|&edits| edits <= MAX_EDITS)
}
