//! Checking that each link leads to a file, and to an anchor in it. Links to other sites are left alone.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::markdown;

/// Checks the pages that mdBook put in `build`, and `readme`.
pub fn check(build: &Path, readme: &Path) -> Result<()> {
    let (mut broken, mut count) = (Vec::new(), 0);
    let mut follow = |page: &Path, link: &str, built: &dyn Fn(PathBuf) -> PathBuf| {
        count += 1;
        if !leads_somewhere(page, link, built) {
            broken.push(format!("{}: {link}", page.display()));
        }
    };
    for page in pages(build)? {
        let html = markdown::read(&page)?;
        let content = html.split_once("<main>").and_then(|(_, rest)| rest.split_once("</main>"));
        for link in attributes(content.map_or("", |(content, _)| content)) {
            follow(&page, link, &|path| path);
        }
    }
    // Only the built page shows which anchors a source has.
    let built = |path: PathBuf| match path.strip_prefix("book/src") {
        Ok(page) if page.extension().is_some_and(|extension| extension == "md") => {
            build.join(page).with_extension("html")
        }
        _ => path,
    };
    for link in markdown::destinations(&markdown::read(readme)?) {
        follow(readme, &link, &built);
    }
    ensure!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
    println!("all {count} links lead somewhere");
    Ok(())
}

fn leads_somewhere(page: &Path, link: &str, built: &dyn Fn(PathBuf) -> PathBuf) -> bool {
    if link.contains("://") {
        return true;
    }
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = built(if file.is_empty() { page.into() } else { page.with_file_name(file) });
    if anchor.is_empty() {
        return target.exists();
    }
    fs::read_to_string(target).is_ok_and(|html| html.contains(&format!(" id=\"{anchor}\"")))
}

/// The values of `href` and `src`.
fn attributes(html: &str) -> impl Iterator<Item = &str> {
    let rests = [" href=\"", " src=\""].into_iter().flat_map(|name| html.split(name).skip(1));
    rests.filter_map(|rest| rest.split('"').next())
}

fn pages(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let entries = fs::read_dir(folder)
        .with_context(|| format!("can't read {}; run `mdbook build book`", folder.display()))?;
    for entry in entries {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(pages(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "html") {
            found.push(path);
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_files_and_anchors_are_named() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let links = ["#here", "a.html#here", "https://example.org", "a.html#gone", "gone.html"];
        let links: String = links.map(|link| format!("<a href=\"{link}\">")).concat();
        fs::write(folder.path().join("a.html"), format!("<main><h1 id=\"here\">{links}</main>"))?;
        let readme = folder.path().join("README.md");
        fs::write(&readme, "[a](a.html) [b](lost.md)")?;

        let message = check(folder.path(), &readme).unwrap_err().to_string();
        let named = message.lines().skip(1).filter_map(|line| line.rsplit(' ').next());
        assert_eq!(Vec::from_iter(named), ["a.html#gone", "gone.html", "lost.md"]);
        Ok(())
    }
}
