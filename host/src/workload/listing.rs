//! The kernels' source, for showing beside their profiles.

/// The short path and the text of a file of kernels, given the path that the compiler had for it.
pub fn kernel_source(path: &str) -> Option<(&'static str, &'static str)> {
    let path = path.replace('\\', "/");
    let (package, inside) = path.rsplit_once("src/").unwrap_or_default();
    let is_ours = package.rsplit('/').nth(1).is_some_and(|folder| folder.contains("kernels"));
    kernels::SOURCES.iter().copied().find(|&(known, _)| is_ours && known == inside)
}
