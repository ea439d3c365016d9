//! The kernels' source, for showing beside their profiles.

use launch::Source;

/// A file of kernels, given the path that the compiler had for it.
pub fn kernel_source(path: &str) -> Option<Source> {
    let path = path.replace('\\', "/");
    let (package, inside) = path.rsplit_once("src/").unwrap_or_default();
    let is_ours = package.rsplit('/').nth(1).is_some_and(|folder| folder.contains("kernels"));
    let &(name, text) = kernels::SOURCES.iter().find(|&&(name, _)| is_ours && name == inside)?;
    Some(Source { name, text: text.into() })
}
