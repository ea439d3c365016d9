//! Models in several files, laid out as llama.cpp's `gguf-split` does it.

use std::fs;
use std::path::PathBuf;

use qgemm_compat::gguf::{ErrorKind, Gguf, Value, Writer};
use tempfile::{TempDir, tempdir};

use crate::fixtures::{RawFile, assert_refused, bytes_of, tiny_tensor};

fn shard(index: usize, shards: usize, total_tensors: usize, names: &[&str]) -> Vec<u8> {
    let mut writer = Writer::new();
    if index == 0 {
        writer.add_metadata("general.name", "model").unwrap();
    }
    writer.add_metadata("split.no", index as u16).unwrap();
    writer.add_metadata("split.count", shards as u16).unwrap();
    writer.add_metadata("split.tensors.count", total_tensors as i32).unwrap();
    names.iter().for_each(|name| writer.add_tensor(tiny_tensor(name)).unwrap());
    bytes_of(&writer)
}

/// Writes a shard for each list of tensor names. The files last as long as the folder.
fn split_model(shards: &[&[&str]]) -> (TempDir, Vec<PathBuf>) {
    let folder = tempdir().unwrap();
    let write = |(index, names): (usize, &&[&str])| {
        let path =
            folder.path().join(format!("m-1.5-{:05}-of-{:05}.gguf", index + 1, shards.len()));
        fs::write(&path, shard(index, shards.len(), shards.concat().len(), names)).unwrap();
        path
    };
    let paths = shards.iter().enumerate().map(write).collect();
    (folder, paths)
}

#[test]
fn any_shard_opens_the_whole_model() {
    let layouts: [&[&[&str]]; _] =
        [&[&["c", "b"], &["a"]], &[&[], &["c", "b", "a"]], &[&[], &["c"], &["b", "a"]]];
    for layout in layouts {
        let (_folder, paths) = split_model(layout);
        for path in &paths {
            let model = Gguf::open(path).unwrap();
            assert!(model.tensors().eq(["c", "b", "a"].map(tiny_tensor)));
            assert!(model.metadata().eq([("general.name", &Value::from("model"))]));
            assert_eq!(model.paths(), paths);
        }
    }
}

#[test]
fn a_missing_shard_is_named() {
    let (_folder, paths) = split_model(&[&["a"], &["b"], &["c"]]);
    fs::remove_file(&paths[1]).unwrap();
    for path in [&paths[0], &paths[2]] {
        assert_refused(Gguf::open(path), "m-1.5-00002-of-00003.gguf: shard 2 of 3");
        assert_refused(Gguf::open(path), "is missing");
        assert_eq!(Gguf::open(path).unwrap_err().kind(), ErrorKind::Io);
    }
}

#[test]
fn a_shard_that_does_not_belong_is_named() {
    let (_folder, paths) = split_model(&[&["a"], &["b"]]);
    let impostors = [
        (shard(0, 2, 2, &["b"]), "the file is shard 1 of 2"),
        (shard(1, 3, 2, &["b"]), "the file is shard 2 of 3"),
        (shard(1, 2, 9, &["b"]), "with 9 tensors"),
        (shard(2, 2, 2, &["b"]), "key \"split.no\""),
        (shard(1, 2, 2, &["a"]), "tensor \"a\": the name is used twice"),
        (shard(1, 2, 2, &["b"])[..60].to_vec(), "truncated"),
        (bytes_of(&Writer::new()), "not part of a split model"),
    ];
    for (bytes, complaint) in impostors {
        fs::write(&paths[1], bytes).unwrap();
        assert_refused(Gguf::open(&paths[0]), complaint);
        assert_eq!(Gguf::open(&paths[0]).unwrap_err().path(), Some(paths[1].as_path()));
    }
}

#[test]
fn the_shards_must_hold_all_the_tensors() {
    let (_folder, paths) = split_model(&[&["a"], &["b", "c"]]);
    fs::write(&paths[1], shard(1, 2, 3, &["b"])).unwrap();
    assert_refused(Gguf::open(&paths[0]), "declare 3 tensors, but hold 2");
}

#[test]
fn a_shard_is_never_taken_for_the_whole_model() {
    let (folder, paths) = split_model(&[&["a"], &["b"]]);
    let renamed = folder.path().join("model.gguf");
    fs::rename(&paths[0], &renamed).unwrap();
    assert_refused(Gguf::open(renamed), "must end in \"-00001-of-00002.gguf\"");
    assert_refused(RawFile(shard(0, 2, 2, &["a"])).read(), "one shard of a split model");
}

#[test]
fn a_merged_model_and_a_lone_shard_are_whole() {
    for shards in [0, 1] {
        assert_eq!(RawFile(shard(0, shards, 1, &["a"])).read().unwrap().tensors().len(), 1);
    }
}
