//! Saving results: files appear whole or not at all, pipes are streamed to, and no input is lost.

mod destination;
mod draft;
mod process;
#[cfg(all(test, unix))]
mod tests;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use self::destination::{Destination, Kind};
use self::draft::Draft;

/// The name that stands for standard output, and as an input for standard input.
pub const STANDARD_STREAM: &str = "-";

/// What writes the contents of an output. The writer that it gets is buffered.
pub type Fill<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

/// Where a command will put its result. Make it before the work, so that a bad path fails early.
#[derive(Debug)]
pub struct Output {
    /// As the user gave it.
    path: PathBuf,
    sink: Sink,
}

#[derive(Debug)]
enum Sink {
    /// A regular file or a free name, with links followed.
    Replace(PathBuf),
    /// Opened only when there is something to write, since a pipe waits for its reader.
    Stream,
    Stdout(File),
}

impl Output {
    /// Checks that `path` can be written, and is none of the command's `inputs`. Creates nothing.
    ///
    /// If it is standard output, all that the process prints there from now on goes to standard
    /// error instead, so that the result arrives alone.
    pub fn new(path: &Path, inputs: &[impl AsRef<Path>]) -> Result<Self> {
        Ok(Self::several(&[path], inputs)?.remove(0))
    }

    /// An output for each of `paths`, no two of which may lead to the same place.
    pub fn several(paths: &[&Path], inputs: &[impl AsRef<Path>]) -> Result<Vec<Self>> {
        let mut found: Vec<(&Path, Destination)> = Vec::new();
        for &path in paths {
            let destination = Destination::of(path, inputs).with_context(|| cannot_write(path))?;
            if let Some((other, _)) = found.iter().find(|(_, other)| other.is(&destination)) {
                let (first, second) = (other.display(), path.display());
                bail!("both results would be saved to one file, as {first} and as {second}");
            }
            found.push((path, destination));
        }
        let open = |(path, destination): (&Path, Destination)| {
            let sink = match destination.kind {
                Kind::File(target) => Sink::Replace(target),
                Kind::Stream => Sink::Stream,
                Kind::Stdout => {
                    Sink::Stdout(process::take_stdout().with_context(|| cannot_write(path))?)
                }
            };
            Ok(Self { path: path.to_owned(), sink })
        };
        found.into_iter().map(open).collect()
    }

    /// Saves what `fill` writes.
    pub fn write(self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        Self::write_all([(self, Box::new(fill) as Fill<'_>)])
    }

    /// Saves each of `outputs`. If one fails, no file is changed.
    pub fn write_all<'a>(outputs: impl IntoIterator<Item = (Self, Fill<'a>)>) -> Result<()> {
        process::survive_file_size_limit();
        let mut outputs = Vec::from_iter(outputs);
        // What a stream has taken can't be called back, so a full disk must show before that.
        outputs.sort_by_key(|(output, _)| !matches!(output.sink, Sink::Replace(_)));
        let mut drafts = Vec::new();
        for (Self { path, sink }, fill) in outputs {
            let written = match sink {
                Sink::Replace(target) => Draft::new(&target).and_then(|mut draft| {
                    buffered(&mut draft, fill)?;
                    drafts.push((path.clone(), draft));
                    Ok(())
                }),
                Sink::Stream => destination::open_stream(&path).and_then(|out| buffered(out, fill)),
                Sink::Stdout(out) => buffered(out, fill),
            };
            written.with_context(|| cannot_write(&path))?;
        }
        draft::publish(drafts)
    }
}

fn buffered(out: impl Write, fill: Fill<'_>) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    fill(&mut out)?;
    out.flush()
}

fn cannot_write(path: &Path) -> String {
    format!("can't write {}", path.display())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
