//! The configuration, as Python and its users write it.

use qgemm::marlin::{GptqFile, GptqVersion};

use crate::fixtures::{LAYER, Layer, assert_refused, weights};

#[test]
fn a_layer_takes_the_first_rule_that_matches_the_start_of_its_name() {
    let with_rules = |rules: &str| format!(r#"{{"group_size": 128, "dynamic": {{{rules}}}}}"#);
    let (usual, special) = (Layer::new(256, 8, 128), Layer::new(256, 8, 32));
    special.assert_is_read_with(&with_rules(r#""+:.*\\.0\\..*up": {"group_size": 32}"#));
    special.assert_is_read_with(&with_rules(
        r#""-:.*down": {}, "model": {"group_size": 32}, ".*": {"group_size": 64}"#,
    ));
    usual.assert_is_read_with(&with_rules(r#""+:up_proj": {"group_size": 32}"#));
    usual.assert_is_refused_with(&with_rules(r#"".*": {"bits": 8}"#), "`bits` is 8");
    usual.assert_is_refused_with(&with_rules(r#"".*": {"desc_act": true}"#), "no tensor");
    usual.assert_is_read_with(r#"{"bits": 8, "dynamic": {".*mlp": {"bits": 4}}}"#);
}

#[test]
fn a_pattern_that_cannot_be_read_matters_unless_the_tensors_tell_all() {
    let config = r#"{"format": "gptq", "dynamic": {"(?!.*attn)": {"group_size": 32}}}"#;
    Layer::new(64, 8, 32).assert_is_refused_with(config, "\"(?!.*attn)\" in `dynamic`");
    Layer::new(64, 8, 32).with_act_order().assert_is_read_with(config);
}

#[test]
fn numbers_and_flags_count_as_they_do_in_python() {
    let layer = Layer::new(192, 8, 96);
    layer.assert_is_read_with(r#"{"bits": 4.0, "group_size": 96.0, "desc_act": 0, "sym": 1}"#);
    layer.assert_is_read_with(r#"{"w_bit": 4, "q_group_size": 96, "desc_act": null}"#);
    for flag in ["1", "1.0", "true"] {
        let config = format!(r#"{{"group_size": 96, "desc_act": {flag}}}"#);
        layer.assert_is_refused_with(&config, "up_proj.g_idx");
    }
    layer.assert_is_refused_with(r#"{"desc_act": "no"}"#, "expected true, false, 1 or 0");
    for size in ["96.5", "0", "-2", "NaN"] {
        layer.assert_is_refused_with(&format!(r#"{{"group_size": {size}}}"#), "`group_size` is");
    }
}

#[test]
fn a_size_of_group_that_is_not_named_must_be_the_only_one_that_fits() {
    for (inputs, size) in [(256, 64), (160, 64), (480, 96), (40, 40)] {
        Layer::new(inputs, 8, size).assert_is_read_with("");
    }
    Layer::new(192, 8, 96).assert_is_refused_with("", "could be of 96 or 128");
}

#[test]
fn one_group_has_no_order() {
    let config = r#"{"group_size": -1, "desc_act": true}"#;
    Layer::new(96, 8, 96).assert_is_read_with(config);
    Layer::new(64, 8, 32).assert_is_refused_with(r#"{"group_size": -1}"#, "not 2 groups of 64");
}

#[test]
fn the_models_own_configuration_fills_in_what_the_quantizers_leaves_out() {
    let mut layer = Layer { version: GptqVersion::V2, ..Layer::new(192, 8, 96) };
    layer.zeros[3] = 5;
    let folder = layer.saved(r#"{"group_size": 96}"#);
    folder.write(
        "config.json",
        r#"{"time_step_limit": [-Infinity, Infinity], "loss": NaN, "quantization_config":
            {"quant_method": "GPTQ", "checkpoint_format": "GPTQ_V2", "group_size": 128}}"#,
    );
    assert_eq!(weights(folder.root()).unwrap(), layer.weights());
}

#[test]
fn the_layer_that_a_rotation_transforms_is_refused() {
    let (layer, down) = (Layer::new(32, 8, 32), "model.layers.0.mlp.down_proj");
    let folder = layer.saved(r#"{"rotation": "hadamard"}"#);
    folder.save("model.safetensors", &[layer.tensors(LAYER), layer.tensors(down)].concat());
    assert_eq!(weights(folder.root()).unwrap(), layer.weights());
    assert_refused(GptqFile::open(folder.root()).unwrap().matrix(down), "Hadamard");
}
