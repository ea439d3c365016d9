//! The ways in which GPTQ stores zero points, and telling which one a layer has.

use std::array::from_fn;

use kernels::formats::marlin::WORD;

use super::GptqLayer;
use super::config::Config;
use crate::{Error, Result};

/// How GPTQ stores zero points. The wrong choice shifts weights by a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GptqVersion {
    /// `gptq`: each zero less one, modulo 16.
    V1,
    /// `gptq_v2`: the zeros themselves.
    V2,
    /// `gptq` as GPTQModel writes it: each word of eight zeros less `0x11111111`, so that a zero of 0
    /// borrows from the next.
    V1GptqModel,
}

impl GptqVersion {
    /// The zeros of the eight outputs that share `word`.
    pub(super) fn zeros(self, word: u32) -> [u8; WORD as usize] {
        let nibbles = |word: u32| from_fn(|index| (word >> (4 * index) & 0xF) as u8);
        match self {
            Self::V1 => nibbles(word).map(|stored| (stored + 1) % 16),
            Self::V2 => nibbles(word),
            Self::V1GptqModel => nibbles(word.wrapping_add(0x1111_1111)),
        }
    }
}

/// The one reading of the zeros of `layer` that fits the configuration. `is_symmetric` is its `sym`.
pub fn version_of(
    layer: &GptqLayer<'_>,
    config: &Config,
    is_symmetric: Option<bool>,
) -> Result<GptqVersion> {
    use GptqVersion::{V1, V1GptqModel, V2};

    // Symmetric quantization has no zero but 8, so its stored zeros show their version.
    let as_v1 = layer.version(V1).zeros()?;
    let all_are = |zero| as_v1.iter().all(|&found| found == zero);
    let shown = if all_are(8) { Some(V1) } else { all_are(9).then_some(V2) };
    let version = match (config.version, shown, is_symmetric) {
        (Some(named), Some(shown), Some(true)) if named != shown && !as_v1.is_empty() => {
            Err("`sym` is true, but in the version that is named its zeros are not 8")
        }
        (Some(named), ..) => Ok(named),
        (None, Some(V2), Some(false)) => {
            Err("no version is named, and its zeros are those of a symmetric layer of version 2")
        }
        (None, Some(shown), _) => Ok(shown),
        (None, None, Some(true)) => {
            Err("no version is named, and its zeros are not those of a symmetric layer in either")
        }
        // Every tool that can write version 2 names the version in its configuration.
        (None, None, _) if config.exists => Ok(V1),
        (None, None, _) => Err("it has no configuration, and its zeros could be of either version"),
    };
    let version = match version {
        Ok(V1) if config.is_by_gptqmodel => Ok(V1GptqModel),
        Ok(V1) if layer.version(V1GptqModel).zeros()? != as_v1 => {
            Err("its zeros include a 0, which tools store differently in version 1, and \
             `meta.quantizer` doesn't name GPTQModel")
        }
        other => other,
    };
    version.map_err(|doubt| {
        let remedy = "say how they are stored with `--gptq-version` or `GptqFile::set_version`";
        Error::Invalid(format!("{doubt}; {remedy}"))
    })
}
