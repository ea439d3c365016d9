//! Output files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// Where a command will put its result. Make it before the work, so that a bad path fails early.
#[derive(Debug)]
pub struct Output {
    /// As the user gave it, for messages.
    path: PathBuf,
    /// With links followed, so that it is a link's target that gets replaced, not the link.
    target: PathBuf,
}

impl Output {
    /// Checks that `path` can be a file, and is none of the command's `inputs`. Creates nothing.
    pub fn new(path: &Path, inputs: &[impl AsRef<Path>]) -> Result<Self> {
        let target = resolve(path, inputs).with_context(|| cannot_write(path))?;
        Ok(Self { path: path.to_owned(), target })
    }

    /// Lets `fill` write a temporary file beside the target, and renames it once all is written.
    pub fn write(self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        replace(&self.target, fill).with_context(|| cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("can't write {}", path.display())
}

fn resolve(path: &Path, inputs: &[impl AsRef<Path>]) -> Result<PathBuf> {
    let names_a_folder = path.to_string_lossy().ends_with(path::is_separator) || path.is_dir();
    ensure!(!names_a_folder, "it is a directory; give a file's name");
    match path.canonicalize() {
        Ok(target) => {
            // Renaming would put a plain file in the place of a device such as /dev/null.
            ensure!(target.is_file(), "it is not a regular file");
            let is_target = |input: &Path| input.canonicalize().is_ok_and(|input| input == target);
            let is_input = inputs.iter().map(AsRef::as_ref).any(is_target);
            ensure!(!is_input, "it is an input of this command");
            Ok(target)
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let folder = folder_of(path);
            ensure!(folder.is_dir(), "the folder {} doesn't exist", folder.display());
            Ok(path.to_owned())
        }
        Err(error) => Err(error.into()),
    }
}

fn replace(target: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    // `tempfile` would make the file private; `File::create_new` leaves that to the umask.
    let temporary = tempfile::Builder::new()
        .prefix(".qgemm-")
        .make_in(folder_of(target), |path| File::create_new(path))?;
    let file = temporary.as_file();
    if let Ok(replaced) = fs::metadata(target) {
        file.set_permissions(replaced.permissions())?;
    }

    let mut buffered = BufWriter::new(file);
    fill(&mut buffered)?;
    // Otherwise a crash could leave the new name on disk before the new contents.
    buffered.into_inner()?.sync_all()?;
    temporary.persist(target)?;
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use tempfile::tempdir;

    use super::*;

    const NO_INPUTS: &[&Path] = &[];

    fn save(path: &Path, text: &str) {
        Output::new(path, NO_INPUTS).unwrap().write(|out| write!(out, "{text}")).unwrap();
    }

    #[track_caller]
    fn assert_refused(path: &Path, inputs: &[&Path], cause: &str) {
        let message = format!("{:#}", Output::new(path, inputs).unwrap_err());
        assert!(message.starts_with(&cannot_write(path)) && message.contains(cause), "{message}");
    }

    #[test]
    fn the_file_appears_only_when_it_is_whole() {
        let folder = tempdir().unwrap();
        let path = folder.path().join("y.npy");
        let fill = |out: &mut dyn Write| {
            out.write_all(&[1; 100_000])?;
            assert!(!path.exists());
            out.write_all(&[2])
        };
        Output::new(&path, NO_INPUTS).unwrap().write(fill).unwrap();
        assert_eq!(fs::read(&path).unwrap().len(), 100_001);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn a_failure_keeps_the_old_file_and_leaves_nothing_else() {
        let folder = tempdir().unwrap();
        let path = folder.path().join("y.npy");
        save(&path, "old");
        let fail = |out: &mut dyn Write| out.write_all(b"new").and(Err(io::Error::other("full")));
        let error = Output::new(&path, NO_INPUTS).unwrap().write(fail).unwrap_err();
        assert!(format!("{error:#}").ends_with("y.npy: full"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn paths_that_cannot_be_written_are_explained() {
        let folder = tempdir().unwrap();
        let folder = folder.path();
        assert_refused(folder, &[], "is a directory");
        assert_refused(&folder.join("new/"), &[], "is a directory");
        assert_refused(&folder.join("new/y.npy"), &[], "new doesn't exist");
    }

    #[test]
    fn an_input_is_recognised_under_another_name() {
        let folder = tempdir().unwrap();
        let input = folder.path().join("x.npy");
        save(&input, "input");
        fs::create_dir(folder.path().join("below")).unwrap();
        assert_refused(&folder.path().join("below/../x.npy"), &[&input], "is an input");
    }

    #[cfg(unix)]
    #[test]
    fn links_are_followed() {
        let folder = tempdir().unwrap();
        let [target, link] = ["target", "link"].map(|name| folder.path().join(name));
        save(&target, "old");
        std::os::unix::fs::symlink(&target, &link).unwrap();
        assert_refused(&link, &[&target], "is an input");
        save(&link, "new");
        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(&target).unwrap(), "new");
    }

    #[cfg(unix)]
    #[test]
    fn a_special_file_is_never_replaced() {
        let folder = tempdir().unwrap();
        let path = folder.path().join("socket");
        let _listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
        assert_refused(&path, &[], "not a regular file");
    }

    #[cfg(unix)]
    #[test]
    fn permissions_are_those_that_writing_in_place_would_give() {
        use std::os::unix::fs::PermissionsExt;

        let folder = tempdir().unwrap();
        let [ours, plain] = ["ours", "plain"].map(|name| folder.path().join(name));
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        save(&ours, "");
        fs::write(&plain, "").unwrap();
        assert_eq!(mode(&ours), mode(&plain));

        fs::set_permissions(&ours, fs::Permissions::from_mode(0o640)).unwrap();
        save(&ours, "again");
        assert_eq!(mode(&ours), 0o640);
    }
}
