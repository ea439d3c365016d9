//! The ways in which GPTQ stores zero points, and telling which one a layer has.

use std::array::from_fn;
use std::borrow::Cow;

use super::CODES_PER_WORD;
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
    fn zeros(self, word: u32) -> [u8; CODES_PER_WORD] {
        let nibbles = |word: u32| from_fn(|index| (word >> (4 * index) & 0xF) as u8);
        match self {
            Self::V1 => nibbles(word).map(|stored| (stored + 1) % 16),
            Self::V2 => nibbles(word),
            Self::V1GptqModel => nibbles(word.wrapping_add(0x1111_1111)),
        }
    }
}

/// The `qzeros` of a [`Layer`](super::Layer), in memory.
pub struct StoredZeros<'a> {
    pub(super) bytes: Cow<'a, [u8]>,
    pub(super) outputs: usize,
}

impl StoredZeros<'_> {
    /// The zero of each scale, in the scales' order, if `version` wrote them.
    pub fn read_as(&self, version: GptqVersion) -> impl Iterator<Item = u8> {
        let (words, _) = self.bytes.as_chunks();
        let groups = words.chunks(self.outputs.div_ceil(CODES_PER_WORD).max(1));
        groups.flat_map(move |words| {
            let padded =
                words.iter().flat_map(move |&word| version.zeros(u32::from_le_bytes(word)));
            padded.take(self.outputs)
        })
    }
}

/// The one reading of a layer's `zeros` that fits the configuration. `is_symmetric` is its `sym`.
pub(super) fn version_of(
    zeros: &StoredZeros<'_>,
    config: &Config,
    is_symmetric: Option<bool>,
) -> Result<GptqVersion> {
    use GptqVersion::{V1, V1GptqModel, V2};

    // Symmetric quantization has no zero but 8, so its stored zeros show their version.
    let all_are = |zero| zeros.read_as(V1).all(|found| found == zero);
    let shown = if all_are(8) { Some(V1) } else { all_are(9).then_some(V2) };
    let version = match (config.version, shown, is_symmetric) {
        (Some(named), Some(shown), Some(true)) if named != shown && !zeros.bytes.is_empty() => {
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
        Ok(V1) if zeros.read_as(V1GptqModel).ne(zeros.read_as(V1)) => {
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
