//! Random GPTQ models are read as the formula has them, and no damage to one causes a panic.

use std::fs;
use std::path::PathBuf;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use qgemm::marlin::GptqFile;
use qgemm::marlin::GptqVersion::{V1, V1GptqModel, V2};
use serde_json::json;

use crate::fixtures::{Folder, LAYER, Layer, weights};

/// A layer, and the choices that a quantizer has in saving it.
#[derive(Debug)]
struct Model {
    layer: Layer,
    group_size: usize,
    names_version: bool,
    has_own_rule: bool,
    config_file: &'static str,
    shard_of_tensor: [usize; 5],
    has_index: bool,
}

prop_compose! {
    fn layers()(
        inputs in (1..20_usize).prop_map(|words| 8 * words),
        outputs in select(&[8_usize, 16, 24]),
        group_size in select(&[8_usize, 24, 32, 96, 128, 1000]),
        version in select(&[V1, V1GptqModel, V2]),
    )(
        codes in vec(0..16_u32, inputs * outputs),
        // A 0 in version 1 from an unknown tool has two readings.
        zeros in proptest::option::weighted(
            0.7,
            vec(u32::from(version == V1)..16, inputs.div_ceil(group_size) * outputs),
        ),
        g_idx in proptest::option::of(vec(0..inputs.div_ceil(group_size) as i32, inputs)),
        bias in proptest::option::of(vec(-9.0..9.0_f32, outputs)),
        plain in Just(Layer { version, ..Layer::new(inputs, outputs, group_size) }),
        group_size in Just(group_size),
    ) -> (Layer, usize) {
        let (has_g_idx, zeros) = (g_idx.is_some(), zeros.unwrap_or(plain.zeros));
        let groups = g_idx.unwrap_or(plain.groups);
        (Layer { codes, zeros, groups, has_g_idx, bias, ..plain }, group_size)
    }
}

prop_compose! {
    fn models()(
        (layer, group_size) in layers(),
        [names_version, has_own_rule, has_index] in any::<[bool; 3]>(),
        config_file in select(&["quantize_config.json", "quant_config.json", "config.json"]),
        shard_of_tensor in proptest::array::uniform5(0..3_usize),
    ) -> Model {
        Model { layer, group_size, names_version, has_own_rule, config_file, shard_of_tensor, has_index }
    }
}

impl Model {
    fn config(&self) -> serde_json::Value {
        let Layer { version, has_g_idx, .. } = self.layer;
        let is_symmetric = self.layer.zeros.iter().all(|&zero| zero == 8);
        let size = if self.group_size == 1000 { -1 } else { self.group_size as i64 };
        let own = json!({"group_size": size, "desc_act": has_g_idx, "sym": is_symmetric});
        let mut config = match self.has_own_rule {
            true => json!({"group_size": 16, "sym": !is_symmetric, "dynamic": {"+:.*up_": own}}),
            false => own,
        };
        if self.names_version || version == V2 && !is_symmetric {
            config["checkpoint_format"] = json!(if version == V2 { "gptq_v2" } else { "gptq" });
        }
        if version == V1GptqModel {
            config["meta"] = json!({"quantizer": ["gptqmodel:4.2.0"]});
        }
        match self.config_file {
            "config.json" => json!({"quantization_config": config}),
            _ => config,
        }
    }

    /// Returns the paths that it can be opened by, and then that of its configuration.
    fn save(&self, folder: &Folder) -> Vec<PathBuf> {
        // Another layer's tensors keep any shard from being empty.
        let mut shards: Vec<_> =
            self.layer.tensors("other")[..3].chunks(1).map(Vec::from).collect();
        for (tensor, shard) in self.layer.tensors(LAYER).into_iter().zip(self.shard_of_tensor) {
            shards[shard].push(tensor);
        }
        let shards: Vec<_> = shards.iter().map(Vec::as_slice).collect();
        let mut paths = folder.save_shards(&shards, self.has_index);
        paths.push(folder.write(self.config_file, self.config().to_string()));
        paths
    }
}

/// Any byte, or one that keeps JSON valid more often than not.
fn byte() -> impl Strategy<Value = u8> {
    prop_oneof![any::<u8>(), select(&b"0123456789-.e,[]{}\" "[..])]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_model_gives_the_formulas_weights(model in models(), choice in any::<Index>()) {
        let folder = Folder::new();
        let mut paths = model.save(&folder);
        *paths.last_mut().unwrap() = folder.root().into();
        let path = choice.get(&paths);
        prop_assert_eq!(weights(path)?, model.layer.weights());
        prop_assert_eq!(GptqFile::open(path)?.bias(LAYER)?, model.layer.bias);
    }

    #[test]
    fn random_damage_gives_finite_weights_or_an_error_that_names_a_file(
        model in models(),
        patches in vec((any::<Index>(), any::<Index>(), byte()), 8),
    ) {
        /// Most of what follows in a shard is weights, of which any bytes are valid.
        const DAMAGED_BYTES: usize = 600;
        let folder = Folder::new();
        let paths = model.save(&folder);
        for (file, position, byte) in patches {
            let path = file.get(&paths);
            let intact = fs::read(path)?;
            let mut damaged = intact.clone();
            damaged[position.index(intact.len().min(DAMAGED_BYTES))] = byte;
            fs::write(path, damaged)?;
            let outcome = weights(&paths[0]).and_then(|weights| {
                Ok([weights, GptqFile::open(&paths[0])?.bias(LAYER)?.unwrap_or_default()].concat())
            });
            match outcome {
                Ok(values) => prop_assert!(values.iter().all(|value| value.is_finite())),
                Err(error) => prop_assert!(error.to_string().starts_with(folder.root().to_str().unwrap())),
            }
            fs::write(path, intact)?;
        }
    }
}
