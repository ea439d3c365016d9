//! Where this program's source came from. A new project takes its crates from there too, so that they match.

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use serde_json::{Value, json};

/// The packages that a project needs, each with its folder in a checkout.
const PACKAGES: [(&str, &str); 5] = [
    ("qgemm-launch", "host/launch"),
    ("qgemm-simt", "simt"),
    ("qgemm-simt-builder", "simt/builder"),
    ("qgemm-simt-macros", "simt/macros"),
    ("qgemm-simt-module", "simt/module"),
];

#[derive(Debug, PartialEq)]
pub enum Origin {
    Registry,
    Git {
        url: String,
        commit: String,
    },
    /// A checkout or unpacked packages: the folder around them, and that of each of [`PACKAGES`].
    Folders(PathBuf, Vec<PathBuf>),
}

impl Origin {
    pub fn of_this_program() -> Self {
        let built_beside = Path::new(env!("CARGO_MANIFEST_DIR")).parent();
        Self::installed().or_else(|| Self::folders(built_beside?)).unwrap_or(Self::Registry)
    }

    /// `cargo install` notes each program's source beside its `bin` folder.
    fn installed() -> Option<Self> {
        let notes = env::current_exe().ok()?.parent()?.with_file_name(".crates2.json");
        let notes: Value = serde_json::from_slice(&fs::read(notes).ok()?).ok()?;
        notes["installs"].as_object()?.keys().find_map(|package| Self::of_package(package))
    }

    /// For a package as cargo names one: `NAME VERSION (KIND+URL?BRANCH#COMMIT)`.
    fn of_package(package: &str) -> Option<Self> {
        let ours = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"), " (");
        match package.strip_prefix(ours)?.strip_suffix(')')?.split_once('+')? {
            ("registry" | "sparse", _) => Some(Self::Registry),
            ("git", source) => {
                let (url, commit) = source.rsplit_once('#')?;
                Some(Self::Git { url: url.split('?').next()?.into(), commit: commit.into() })
            }
            _ => None,
        }
    }

    fn folders(root: &Path) -> Option<Self> {
        let find = |&(package, in_checkout): &(&str, &str)| {
            let unpacked = format!("{package}-{}", env!("CARGO_PKG_VERSION"));
            let places = [in_checkout, &unpacked, package].map(|folder| root.join(folder));
            places.into_iter().find(|folder| folder.join("Cargo.toml").is_file())
        };
        Some(Self::Folders(root.into(), PACKAGES.iter().map(find).collect::<Option<_>>()?))
    }

    /// The end of a manifest, which has cargo take the packages from here.
    pub fn patch(&self) -> String {
        // A string of JSON is one of TOML too.
        let sources = match self {
            Self::Registry => return String::new(),
            Self::Git { url, commit } => {
                vec![format!("git = {}, rev = {}", json!(url), json!(commit)); PACKAGES.len()]
            }
            Self::Folders(_, folders) => folders
                .iter()
                .map(|path| format!("path = {}", json!(path.to_string_lossy())))
                .collect(),
        };
        let lines = PACKAGES.iter().zip(sources);
        let lines = lines.map(|((package, _), source)| format!("{package} = {{ {source} }}\n"));
        let heading =
            "\n# Where the `qgemm` that wrote this project came from.\n[patch.crates-io]\n";
        heading.to_owned() + &String::from_iter(lines)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registry => f.write_str("the registry"),
            Self::Git { url, .. } => f.write_str(url),
            Self::Folders(root, _) => write!(f, "{}", root.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(source: &str) -> Option<Origin> {
        Origin::of_package(&format!("qgemm-cli {} ({source})", env!("CARGO_PKG_VERSION")))
    }

    #[test]
    fn a_git_install_is_pinned_to_its_commit() {
        let patch = of("git+file:///src/q%20gemm?branch=main#abc123").unwrap().patch();
        assert!(patch.contains(r#"qgemm-simt = { git = "file:///src/q%20gemm", rev = "abc123" }"#));
    }

    #[test]
    fn other_sources_and_other_programs_are_told_apart() {
        assert_eq!(of("registry+https://example.com/index"), Some(Origin::Registry));
        assert_eq!(of("path+file:///src/qgemm/cli"), None);
        assert_eq!(Origin::of_package("mdbook 0.5.0 (git+https://example.com/mdbook#abc)"), None);
    }
}
