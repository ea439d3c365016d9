//! What the JSON files beside a GPTQ model say of its layers.

use std::fmt;
use std::path::PathBuf;

use compat::gguf::quoted;
use regex_lite::RegexBuilder;
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};

use super::GptqVersion;
use crate::Result;
use crate::error::refusal;
use crate::json::{self, Members};
use crate::safetensors::Checkpoint;

/// The quantizers' own files, then that of the whole model. Of two that give a setting, the first counts.
const FILE_NAMES: [&str; 3] = ["quantize_config.json", "quant_config.json", MODEL_FILE_NAME];
const MODEL_FILE_NAME: &str = "config.json";
/// Enough for a rule on each matrix of the largest mixtures of experts.
const MAX_RULES: usize = 1 << 17;
/// Of a compiled pattern. Real ones take a few hundred bytes.
const MAX_PATTERN_BYTES: usize = 1 << 16;

/// The configuration of a model, which may have none.
#[derive(Default)]
pub struct Config {
    /// The files that were read.
    pub paths: Vec<PathBuf>,
    /// Whether any of them describes the quantization.
    pub exists: bool,
    pub version: Option<GptqVersion>,
    pub is_by_gptqmodel: bool,
    /// Whether the model was rotated, as QuaRot does.
    pub is_rotated: bool,
    settings: Settings,
    /// Patterns of layers' names, each with the settings that those layers have instead.
    rules: Vec<(String, Settings)>,
}

/// What may differ from layer to layer.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Settings {
    pub bits: Option<f64>,
    pub group_size: Option<Grouping>,
    #[serde(default, deserialize_with = "flag")]
    pub desc_act: Option<bool>,
    #[serde(default, deserialize_with = "flag")]
    pub sym: Option<bool>,
}

/// How many inputs share a scale.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub enum Grouping {
    Inputs(usize),
    WholeRows,
}

#[derive(Deserialize)]
struct ModelFile {
    quantization_config: Option<Quantization>,
}

/// It repeats the fields of [`Settings`], since `serde(flatten)` would keep a tree of all that is ignored.
#[derive(Deserialize)]
struct Quantization {
    bits: Option<f64>,
    w_bit: Option<f64>,
    group_size: Option<Grouping>,
    q_group_size: Option<Grouping>,
    #[serde(default, deserialize_with = "flag")]
    desc_act: Option<bool>,
    #[serde(default, deserialize_with = "flag")]
    sym: Option<bool>,
    quant_method: Option<String>,
    checkpoint_format: Option<String>,
    format: Option<String>,
    #[serde(default, deserialize_with = "flag")]
    is_marlin_format: Option<bool>,
    rotation: Option<String>,
    dynamic: Option<Members<Option<Settings>, MAX_RULES>>,
    meta: Option<Meta>,
}

#[derive(Deserialize)]
struct Meta {
    #[serde(default, rename = "quantizer", deserialize_with = "names_gptqmodel")]
    is_by_gptqmodel: bool,
}

impl Config {
    /// Reads the files beside `model`, and refuses one that shows it not to be 4-bit GPTQ.
    pub fn of(model: &Checkpoint) -> Result<Self> {
        let mut config = Self::default();
        for name in FILE_NAMES {
            let path = model.beside(name);
            // A link to nothing is a file that is missing, not one that never was.
            if path.symlink_metadata().is_err() {
                continue;
            }
            let found = match name {
                MODEL_FILE_NAME => json::read::<ModelFile>(&path)?.quantization_config,
                _ => Some(json::read(&path)?),
            };
            if let Some(found) = found {
                config.fill_in(found).map_err(|reason| refusal(&path, reason))?;
            }
            config.paths.push(path);
        }
        Ok(config)
    }

    /// The settings of `layer`. With them comes any pattern that can't be read, and might have given others.
    pub fn settings(&self, layer: &str) -> (Settings, Option<&str>) {
        let mut unreadable = None;
        for (pattern, overrides) in &self.rules {
            match RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build() {
                // As with Python's `match`, it must match at the start, but need not reach the end.
                Ok(regex) if regex.find(layer).is_some_and(|found| found.start() == 0) => {
                    return (overrides.or(self.settings), unreadable);
                }
                Ok(_) => {}
                Err(_) => unreadable = unreadable.or(Some(pattern.as_str())),
            }
        }
        (self.settings, unreadable)
    }

    /// Takes from `found` what no file before it has said.
    fn fill_in(&mut self, found: Quantization) -> std::result::Result<(), String> {
        self.exists = true;
        self.version = self.version.or(found.version()?);
        self.is_by_gptqmodel |= found.meta.is_some_and(|meta| meta.is_by_gptqmodel);
        self.is_rotated |= found.rotation.is_some_and(|kind| !kind.is_empty());
        self.settings = self.settings.or(Settings {
            bits: found.bits.or(found.w_bit),
            group_size: found.group_size.or(found.q_group_size),
            desc_act: found.desc_act,
            sym: found.sym,
        });
        if let (Some(Members(rules)), []) = (found.dynamic, self.rules.as_slice()) {
            // The layers that a `-:` names were left as floats, so no `qweight` is among them.
            let rules = rules.into_iter().filter(|(key, _)| !key.starts_with("-:"));
            let rule = |(key, overrides): (String, Option<Settings>)| {
                (key.strip_prefix("+:").unwrap_or(&key).to_owned(), overrides.unwrap_or_default())
            };
            self.rules = rules.map(rule).collect();
        }
        let has_4_bit_layers = self.rules.iter().any(|(_, overrides)| overrides.bits == Some(4.0));
        if has_4_bit_layers { Ok(()) } else { self.settings.require_4_bits() }
    }
}

impl Settings {
    pub fn require_4_bits(self) -> std::result::Result<(), String> {
        match self.bits {
            Some(bits) if bits != 4.0 => Err(format!("`bits` is {bits}, but only 4 is supported")),
            _ => Ok(()),
        }
    }

    fn or(self, other: Self) -> Self {
        Self {
            bits: self.bits.or(other.bits),
            group_size: self.group_size.or(other.group_size),
            desc_act: self.desc_act.or(other.desc_act),
            sym: self.sym.or(other.sym),
        }
    }
}

impl Quantization {
    /// The version that it names, if it is GPTQ's at all.
    fn version(&self) -> std::result::Result<Option<GptqVersion>, String> {
        if let Some(method) = self.quant_method.as_ref().filter(|m| !m.eq_ignore_ascii_case("gptq"))
        {
            let method = quoted(method);
            return Err(format!("`quant_method` is {method}, but only \"gptq\" is supported"));
        }
        if self.is_marlin_format == Some(true) {
            return Err("`is_marlin_format` is true, but only false is supported".into());
        }
        let version = |format: &str| match format.to_ascii_lowercase().as_str() {
            "gptq" => Ok(GptqVersion::V1),
            "gptq_v2" => Ok(GptqVersion::V2),
            _ => Err(format!(
                "the format is {}, but only \"gptq\" and \"gptq_v2\" are supported",
                quoted(format)
            )),
        };
        let [one, other] = [&self.checkpoint_format, &self.format]
            .map(|format| format.as_deref().map(version).transpose());
        match (one?, other?) {
            // Loaders disagree on which of the two counts.
            (Some(one), Some(other)) if one != other => {
                Err("`checkpoint_format` and `format` name different versions".into())
            }
            (one, other) => Ok(one.or(other)),
        }
    }
}

impl TryFrom<f64> for Grouping {
    type Error = String;

    fn try_from(size: f64) -> std::result::Result<Self, String> {
        match size {
            -1.0 => Ok(Self::WholeRows),
            1.0.. if size.fract() == 0.0 => Ok(Self::Inputs(size as usize)),
            _ => Err(format!("`group_size` is {size}, but must be -1 or a positive whole number")),
        }
    }
}

/// A boolean, or the 0 or 1 that Python takes for one.
fn flag<'de, D: Deserializer<'de>>(json: D) -> std::result::Result<Option<bool>, D::Error> {
    struct Flag;

    impl Visitor<'_> for Flag {
        type Value = Option<bool>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("true, false, 1 or 0")
        }

        fn visit_unit<E>(self) -> std::result::Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_bool<E>(self, flag: bool) -> std::result::Result<Self::Value, E> {
            Ok(Some(flag))
        }

        fn visit_u64<E>(self, number: u64) -> std::result::Result<Self::Value, E> {
            Ok(Some(number != 0))
        }

        fn visit_f64<E>(self, number: f64) -> std::result::Result<Self::Value, E> {
            Ok(Some(number != 0.0))
        }
    }

    json.deserialize_any(Flag)
}

/// Whether a tool such as `gptqmodel:4.2.0`, or one of a list of them, is GPTQModel.
fn names_gptqmodel<'de, D: Deserializer<'de>>(json: D) -> std::result::Result<bool, D::Error> {
    struct Tools;

    impl<'de> Visitor<'de> for Tools {
        type Value = bool;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a tool's name, or a list of them")
        }

        fn visit_unit<E>(self) -> std::result::Result<bool, E> {
            Ok(false)
        }

        fn visit_str<E: de::Error>(self, tool: &str) -> std::result::Result<bool, E> {
            Ok(tool.split(':').next().is_some_and(|name| name.eq_ignore_ascii_case("gptqmodel")))
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut tools: A) -> std::result::Result<bool, A::Error> {
            let mut found = false;
            while let Some(tool) = tools.next_element::<String>()? {
                found |= Self.visit_str::<A::Error>(&tool)?;
            }
            Ok(found)
        }
    }

    json.deserialize_any(Tools)
}
