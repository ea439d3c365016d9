//! What an output's path leads to, and whether that may be written.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, IsTerminal};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use same_file::Handle;

use super::draft::Draft;
use super::{STANDARD_STREAM, folder_of};

const IS_A_FOLDER: &str = "it is a directory; give a file's name";
const IS_A_TERMINAL: &str = "it is a terminal; give a file's name, or a pipe";

pub struct Destination {
    pub kind: Kind,
    /// `None` if nothing is there yet.
    identity: Option<Handle>,
}

pub enum Kind {
    /// A regular file or a free name. The path has no links in it, so that renaming replaces none.
    File(PathBuf),
    /// A pipe, a device, or an open file that has no name any more.
    Stream,
    Stdout,
}

impl Destination {
    pub fn of(path: &Path, inputs: &[impl AsRef<Path>]) -> Result<Self> {
        let identity = identify(path, Handle::stdout);
        let is_it = |other: Option<Handle>| other.is_some() && other == identity;
        let is_input = inputs.iter().any(|input| is_it(identify(input.as_ref(), Handle::stdin)));
        ensure!(!is_input, "it is an input of this command");

        let kind = if path == Path::new(STANDARD_STREAM) {
            Kind::Stdout
        } else {
            match fs::metadata(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Kind::File(free_name(path)?),
                Err(error) => return Err(error.into()),
                Ok(found) if is_character_device(&found) => Kind::Stream,
                Ok(_) if is_it(Handle::stdout().ok()) => Kind::Stdout,
                Ok(found) => existing(path, &found)?,
            }
        };
        match &kind {
            Kind::File(target) => {
                let no_room = || format!("no file can be made in {}", folder_of(target).display());
                Draft::new(target).with_context(no_room)?;
            }
            Kind::Stdout => ensure!(!io::stdout().is_terminal(), IS_A_TERMINAL),
            Kind::Stream => {}
        }
        Ok(Self { kind, identity })
    }

    /// Whether the two are one place.
    pub fn is(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::File(ours), Kind::File(theirs)) if ours == theirs => true,
            _ => self.identity.is_some() && self.identity == other.identity,
        }
    }
}

pub fn open_stream(path: &Path) -> io::Result<File> {
    let stream = File::options().write(true).truncate(true).open(path)?;
    if stream.is_terminal() { Err(io::Error::other(IS_A_TERMINAL)) } else { Ok(stream) }
}

fn existing(path: &Path, found: &Metadata) -> Result<Kind> {
    ensure!(!found.is_dir(), IS_A_FOLDER);
    ensure!(found.is_file() || is_pipe(found), "it is not a file, a pipe or a character device");
    // Renaming needs only the folder's permission, and root needs none, so both are asked here.
    ensure!(!found.permissions().readonly(), "it is read-only");
    if !found.is_file() {
        return Ok(Kind::Stream);
    }
    File::options().write(true).open(path)?;
    Ok(path.canonicalize().map_or(Kind::Stream, Kind::File))
}

/// Where creating `path` would put the file, which for a dangling link is where that points.
fn free_name(path: &Path) -> Result<PathBuf> {
    let folder = folder_of(path);
    // The system has just followed these links to their end, so they don't go round in a circle.
    if let Ok(target) = fs::read_link(path) {
        return free_name(&folder.join(target));
    }
    let text = path.to_string_lossy();
    let names_a_folder = text.strip_suffix('.').unwrap_or(&text).ends_with(path::is_separator);
    ensure!(!names_a_folder, IS_A_FOLDER);
    ensure!(folder.is_dir(), "the folder {} doesn't exist", folder.display());
    Ok(folder.canonicalize()?.join(path.file_name().context("it has no name")?))
}

/// What tells the file at `path` from all others, whatever names and links it has.
fn identify(path: &Path, standard_stream: fn() -> io::Result<Handle>) -> Option<Handle> {
    if path == Path::new(STANDARD_STREAM) {
        return standard_stream().ok();
    }
    // Opening a pipe to read it would wait for a writer.
    cfg_select! {
        target_os = "linux" => {
            use rustix::fs::{Mode, OFlags, open};
            let place = open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
            Handle::from_file(place.into()).ok()
        }
        _ => { path.is_file().then(|| Handle::from_path(path))?.ok() }
    }
}

cfg_select! {
    unix => {
        use std::os::unix::fs::FileTypeExt;

        fn is_pipe(found: &Metadata) -> bool {
            found.file_type().is_fifo()
        }

        fn is_character_device(found: &Metadata) -> bool {
            found.file_type().is_char_device()
        }
    }
    _ => {
        fn is_pipe(_: &Metadata) -> bool {
            false
        }

        fn is_character_device(_: &Metadata) -> bool {
            false
        }
    }
}
