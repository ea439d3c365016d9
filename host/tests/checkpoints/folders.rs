//! Finding a model's files, and a layer's tensors in them.

use std::fs;

use qgemm::marlin::GptqFile;

use crate::fixtures::{Folder, INDEX, LAYER, Layer, assert_refused, weights};

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";

fn layer_with_all_parts() -> Layer {
    let bias = Some((1..=8).map(|value| value as f32).collect());
    Layer { bias, ..Layer::new(256, 8, 32).with_act_order() }
}

#[test]
fn a_layer_may_span_two_shards() {
    let layer = layer_with_all_parts();
    let tensors = layer.tensors(LAYER);
    for with_index in [false, true] {
        let folder = Folder::new();
        let paths = folder.save_shards(&[&tensors[..3], &tensors[3..]], with_index);
        for path in paths.iter().map(AsRef::as_ref).chain([folder.root()]) {
            assert_eq!(weights(path).unwrap(), layer.weights());
            let model = GptqFile::open(path).unwrap();
            assert_eq!(model.bias(LAYER).unwrap(), layer.bias);
            assert!(model.layers().eq([LAYER]));
        }
    }
}

#[test]
fn a_shard_that_is_absent_matters_if_it_may_hold_a_part_of_the_layer() {
    let (layer, folder) = (layer_with_all_parts(), Folder::new());
    let (tensors, others) = (layer.tensors(LAYER), layer.tensors("other"));
    let paths = folder.save_shards(&[&tensors, &others], true);
    fs::remove_file(&paths[1]).unwrap();
    assert_eq!(weights(&paths[0]).unwrap(), layer.weights());
    assert_refused(weights(folder.root()), "model-00002-of-00002.safetensors: No such file");

    folder.save_shards(&[&tensors[..3], &tensors[3..]], true);
    fs::remove_file(&paths[1]).unwrap();
    assert_refused(weights(&paths[0]), "g_idx\" is in");
    fs::remove_file(&paths[2]).unwrap();
    assert_refused(weights(&paths[0]), "g_idx\" may be in");
}

#[test]
fn shards_must_agree_with_their_index_and_one_another() {
    let (tensors, folder) = (layer_with_all_parts().tensors(LAYER), Folder::new());
    folder.save_shards(&[&tensors[..4], &tensors[3..]], false);
    assert_refused(weights(folder.root()), "00001-of-00002.safetensors as well");
    folder.save_shards(&[&tensors[..3], &tensors[3..]], true);
    folder.save("model-00002-of-00002.safetensors", &tensors[4..]);
    assert_refused(weights(folder.root()), "g_idx\", but the index says so");
    for shard in ["../model.safetensors", "/model.safetensors", ""] {
        let index = folder.write(INDEX, format!(r#"{{"weight_map": {{"w": "{shard}"}}}}"#));
        assert_refused(weights(&index), "is no file beside it");
    }
}

#[test]
fn a_folder_must_hold_one_model() {
    let (layer, folder) = (Layer::new(64, 8, 32), Folder::new());
    assert_refused(weights(folder.root()), "the folder holds no .safetensors model");
    folder.write("pytorch_model.bin", "");
    assert_refused(weights(folder.root()), "\"pytorch_model.bin\", are not read");
    folder.write("m.gguf", "");
    assert_refused(weights(folder.root()), "name the file, such as \"m.gguf\"");

    folder.save("gptq_model-4bit-32g.safetensors", &layer.tensors(LAYER));
    folder.write("._gptq_model-4bit-32g.safetensors", "");
    assert_eq!(weights(folder.root()).unwrap(), layer.weights());
    folder.save("adapter.safetensors", &[]);
    assert_refused(weights(folder.root()), "several models");
    folder.save("model.safetensors", &layer.tensors(LAYER));
    assert_eq!(weights(folder.root()).unwrap(), layer.weights());
}

#[test]
fn every_file_that_is_read_is_listed_and_none_may_be_a_git_lfs_pointer() {
    let (tensors, folder) = (layer_with_all_parts().tensors(LAYER), Folder::new());
    let mut paths = folder.save_shards(&[&tensors[..3], &tensors[3..]], true);
    let given = paths[0].clone();
    paths.extend(["config.json", "quantize_config.json"].map(|file| folder.write(file, "{}")));
    let model = GptqFile::open(&given).unwrap();
    let mut listed: Vec<_> = model.paths().collect();
    listed.sort();
    paths.sort();
    assert_eq!(listed, paths);

    for path in paths {
        let contents = fs::read(&path).unwrap();
        fs::write(&path, POINTER).unwrap();
        let phrase = format!("{}: a Git LFS pointer", path.display());
        assert_refused(weights(&given), &phrase);
        assert_refused(weights(folder.root()), &phrase);
        fs::write(&path, contents).unwrap();
    }
}

#[test]
fn a_bias_has_a_finite_value_for_each_output() {
    let bias_of = |bias| {
        let folder = Layer { bias, ..Layer::new(32, 8, 32) }.saved("");
        GptqFile::open(folder.root())?.bias(LAYER)
    };
    assert_eq!(bias_of(None).unwrap(), None);
    assert_refused(bias_of(Some(vec![1.0; 7])), "`bias` has shape [7], but must have [8]");
    assert_refused(bias_of(Some(vec![f32::NAN; 8])), "`bias` holds NaN");
}
