//! Files that something else changes while they are open.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use qgemm_compat::gguf::{ErrorKind, Gguf, Writer};
use tempfile::{TempDir, tempdir};

use crate::fixtures::{assert_refused, small_model};

fn open_model() -> (TempDir, PathBuf, Gguf) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    fs::write(&path, small_model()).unwrap();
    // The clock may not tick between this write and a test's own.
    File::options().write(true).open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let model = Gguf::open(&path).unwrap();
    (folder, path, model)
}

#[test]
fn reading_a_file_that_was_cut_short_is_an_error() {
    let (_folder, path, model) = open_model();
    fs::write(&path, "").unwrap();
    let (tensor, phrase) = (model.tensor("c").unwrap(), "model.gguf: the file was cut short");
    assert_refused(tensor.read(), phrase);
    assert_refused(tensor.reshaped(&[4, 2]).unwrap().read(), phrase);
    assert_refused(tensor.read_chunks(8).next().unwrap(), phrase);
    assert_eq!(tensor.read().unwrap_err().kind(), ErrorKind::Io);

    let mut writer = Writer::new();
    writer.add_tensor(tensor).unwrap();
    assert!(writer.write_to(io::sink()).unwrap_err().to_string().contains(phrase));
}

#[test]
fn reading_a_file_that_was_overwritten_is_an_error() {
    let (_folder, path, model) = open_model();
    fs::write(&path, vec![0; small_model().len()]).unwrap();
    assert_refused(model.tensor("c").unwrap().read(), "model.gguf: the file was changed");
}

#[cfg(unix)]
#[test]
fn renaming_another_file_over_it_is_harmless() {
    let (folder, path, model) = open_model();
    fs::write(folder.path().join("other"), "").unwrap();
    fs::rename(folder.path().join("other"), path).unwrap();
    assert_eq!(*model.tensor("c").unwrap().read().unwrap(), [2; 32]);
}
