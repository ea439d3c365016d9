//! Files that are written out of sight, and then take their targets' places together.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempPath};

use super::process::Postponement;
use super::{cannot_write, folder_of};

/// The next contents of a file. Dropping it leaves no trace.
pub struct Draft {
    target: PathBuf,
    file: File,
    /// Without a name, the file goes when the process does, however that ends. With one, signals
    /// must wait until it is gone, which the order of the pair sees to.
    name: Option<(TempPath, Postponement)>,
}

impl Draft {
    /// An empty draft in the folder of `target`, with that file's permissions if it exists.
    pub fn new(target: &Path) -> io::Result<Self> {
        let draft = match unnamed::create(folder_of(target)) {
            Some(file) => Self { target: target.into(), file, name: None },
            None => Self::named(target)?,
        };
        if let Ok(replaced) = fs::metadata(target) {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Only root may give a file away, and others only to a group of their own.
                let _ = fchown(&draft.file, None, Some(replaced.gid()));
                let _ = fchown(&draft.file, Some(replaced.uid()), None);
            }
            draft.file.set_permissions(replaced.permissions())?;
        }
        Ok(draft)
    }

    /// For the file systems that have no files without names, such as NFS.
    pub(super) fn named(target: &Path) -> io::Result<Self> {
        let postponement = Postponement::begin();
        // `tempfile` would make the file private; `File::create_new` leaves that to the umask.
        let (file, name) = beside(target, |path| File::create_new(path))?.into_parts();
        Ok(Self { target: target.into(), file, name: Some((name, postponement)) })
    }

    /// Its temporary name and its target, once nothing is left to do but to rename it.
    fn finish(self) -> io::Result<(TempPath, PathBuf)> {
        let Self { target, file, name } = self;
        // The work may have taken long, and the folder is not ours alone.
        if fs::symlink_metadata(&target).is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("something that is not a file has taken its name"));
        }
        let name = match name {
            Some((name, _)) => name,
            None => beside(&target, |path| unnamed::link(&file, path))?.into_temp_path(),
        };
        Ok((name, target))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        /// Few enough that a signal doesn't wait long.
        const MOST_BYTES: usize = 1 << 24;
        Postponement::check()?;
        self.file.write(&bytes[..bytes.len().min(MOST_BYTES)])
    }

    /// Without this, a crash could leave the new name on disk before the new contents.
    fn flush(&mut self) -> io::Result<()> {
        self.file.sync_all()?;
        Postponement::check()
    }
}

/// Puts all flushed `drafts` in their targets' places, or none. Each has a path for messages.
pub fn publish(drafts: Vec<(PathBuf, Draft)>) -> Result<()> {
    let _postponement = Postponement::begin();
    let finish = |(path, draft): (PathBuf, Draft)| {
        Ok((draft.finish().with_context(|| cannot_write(&path))?, path))
    };
    let finished = drafts.into_iter().map(finish).collect::<Result<Vec<_>>>()?;

    let (count, mut undos) = (finished.len(), Vec::new());
    for (index, ((name, target), path)) in finished.into_iter().enumerate() {
        // Nothing can fail after the last.
        let undo = (index + 1 < count).then(|| Undo::prepare(&target));
        if let Err(failure) = name.persist(&target) {
            undos.into_iter().for_each(Undo::apply);
            return Err(failure.error).with_context(|| cannot_write(&path));
        }
        undos.extend(undo);
    }
    Ok(())
}

/// The way back from a rename. A folder may allow a draft, and still refuse to have a file replaced.
struct Undo {
    target: PathBuf,
    /// A second name for the file that was there.
    old: io::Result<NamedTempFile<()>>,
}

impl Undo {
    fn prepare(target: &Path) -> Self {
        Self { target: target.into(), old: beside(target, |path| fs::hard_link(target, path)) }
    }

    /// Does what it can: the error to report is the one that made it necessary.
    fn apply(self) {
        match self.old {
            Ok(old) => drop(old.persist(self.target)),
            Err(error) if error.kind() == ErrorKind::NotFound => drop(fs::remove_file(self.target)),
            Err(_) => {}
        }
    }
}

/// Lets `make` create a file under a hidden name in the folder of `target`.
fn beside<T>(
    target: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".qgemm-").make_in(folder_of(target), make)
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    use super::{File, Path, PathBuf, io};

    /// `None` unless the file system has such files, and `/proc` is there to link them through.
    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(open(folder, flags, Mode::from(0o666)).ok()?);
        in_proc(&file).exists().then_some(file)
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(linkat(CWD, in_proc(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn in_proc(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::{ErrorKind, File, Path, io};

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
