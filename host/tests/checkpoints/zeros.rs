//! Telling how a layer's zeros are stored.

use qgemm::marlin::GptqFile;
use qgemm::marlin::GptqVersion::{self, V1, V1GptqModel, V2};

use crate::fixtures::{LAYER, Layer, weights};

fn with_zeros(zeros: [u32; 4], version: GptqVersion) -> Layer {
    Layer { zeros: zeros.repeat(2), version, ..Layer::new(32, 8, 32) }
}

fn read_as(version: GptqVersion, layer: &Layer, config: &str) -> Vec<f32> {
    let folder = layer.saved(config);
    let mut model = GptqFile::open(folder.root()).unwrap();
    model.set_version(version);
    model.matrix(LAYER).unwrap().dequantize().unwrap()
}

#[test]
fn a_zero_of_0_borrows_from_its_neighbour_in_gptqmodels_files() {
    let layer = with_zeros([7, 0, 8, 6], V1GptqModel);
    assert_eq!(layer.tensors(LAYER)[2].bytes, 0x56F6_56F6_u32.to_le_bytes());
    for tools in [r#""gptqmodel:0.9.0""#, r#"["optimum:1.24.0", "gptqmodel:4.2.0"]"#] {
        let config =
            format!(r#"{{"format": "gptq", "sym": false, "meta": {{"quantizer": {tools}}}}}"#);
        layer.assert_is_read_with(&config);
        assert_eq!(read_as(V1, &layer, &config), layer.weights());
    }
}

#[test]
fn a_zero_of_0_from_another_tool_is_refused_where_its_readings_differ() {
    let config = r#"{"format": "gptq", "sym": false}"#;
    for version in [V1, V1GptqModel] {
        let layer = with_zeros([7, 0, 8, 6], version);
        layer.assert_is_refused_with(config, "its zeros include a 0");
        assert_eq!(read_as(version, &layer, config), layer.weights());
    }
    // The last of a word has no neighbour to borrow from.
    Layer { zeros: vec![7, 1, 8, 6, 15, 3, 2, 0], ..Layer::new(32, 8, 32) }
        .assert_is_read_with(config);
}

#[test]
fn a_symmetric_layer_shows_its_version_in_its_zeros() {
    for version in [V1, V2] {
        let layer = Layer { codes: vec![8; 256], ..with_zeros([8; 4], version) };
        for config in [r#"{"sym": true}"#, "{}", ""] {
            assert_eq!(weights(layer.saved(config).root()).unwrap(), [0.0; 256]);
        }
    }
}

#[test]
fn an_asymmetric_layer_is_of_version_1_if_it_has_a_configuration_that_names_none() {
    let layer = with_zeros([7, 9, 8, 6], V1);
    layer.assert_is_read_with(r#"{"sym": false}"#);
    layer.assert_is_refused_with("", "could be of either version");
}

#[test]
fn a_configuration_that_contradicts_the_zeros_or_itself_is_refused() {
    let cases = [
        ([8; 4], V2, r#"{"sym": true, "format": "gptq"}"#, "its zeros are not 8"),
        ([8; 4], V1, r#"{"sym": true, "format": "gptq_v2"}"#, "its zeros are not 8"),
        ([8; 4], V2, r#"{"sym": false}"#, "those of a symmetric layer of version 2"),
        ([7, 9, 8, 6], V1, r#"{"sym": true}"#, "not those of a symmetric layer"),
        ([8; 4], V1, r#"{"format": "gptq", "checkpoint_format": "gptq_v2"}"#, "different versions"),
    ];
    for (zeros, version, config, phrase) in cases {
        with_zeros(zeros, version).assert_is_refused_with(config, phrase);
    }
}
