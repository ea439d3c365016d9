//! Vocabularies, written as GGUF files and read back.

use std::collections::BTreeMap;

use compat::gguf::{Array, Gguf, Value, Writer};
use proptest::test_runner::{Config, RngSeed};
use qgemm_models::{ControlTokens, Result, Token, Tokenizer};

pub const PRE_TOKENIZERS: [&str; 5] = ["gpt-2", "smollm", "llama-bpe", "qwen2", "default"];

pub const NORMAL: i32 = 1;
pub const CONTROL: i32 = 3;
pub const USER_DEFINED: i32 = 4;
pub const UNUSED: i32 = 5;

/// The same cases on every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// `bytes` in GPT-2's alphabet, worked out by counting rather than by ranges.
pub fn spell(bytes: impl AsRef<[u8]>) -> String {
    let visible = |byte: &u8| matches!(char::from(*byte), '!'..='~' | '¡'..='¬' | '®'..='ÿ');
    let letter = |&byte: &u8| match visible(&byte) {
        true => char::from(byte),
        false => char::from_u32(256 + (0..byte).filter(|b| !visible(b)).count() as u32).unwrap(),
    };
    bytes.as_ref().iter().map(letter).collect()
}

pub fn strings<S: AsRef<str>>(strings: impl IntoIterator<Item = S>) -> Value {
    Array::String(strings.into_iter().collect()).into()
}

pub fn decode(tokenizer: &Tokenizer, tokens: &[Token], control: ControlTokens) -> String {
    let mut decoder = tokenizer.decoder(control);
    let text: String = tokens.iter().map(|&token| decoder.push(token).unwrap()).collect();
    text + &decoder.finish()
}

/// The text of each token, with a `·` between them.
pub fn separated(tokenizer: &Tokenizer, tokens: &[Token]) -> String {
    let piece = |&token| decode(tokenizer, &[token], ControlTokens::Named);
    Vec::from_iter(tokens.iter().map(piece)).join("·")
}

/// A file that has only this metadata.
pub fn gguf(entries: impl IntoIterator<Item = (String, Value)>) -> Gguf {
    let mut writer = Writer::new();
    for (key, value) in entries {
        writer.add_metadata(&key, value).unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    writer.write_to(&file).unwrap();
    Gguf::open(file.path()).unwrap()
}

/// A vocabulary in the making. Token `n` is byte `n`, and the rest follow from 256.
pub struct Vocabulary {
    pub tokens: Vec<(String, i32)>,
    merges: Vec<String>,
    overrides: BTreeMap<&'static str, Option<Value>>,
}

impl Vocabulary {
    pub fn new(pre_tokenizer: &str) -> Self {
        let tokens = (0..=255).map(|byte| (spell([byte]), NORMAL)).collect();
        Self { tokens, merges: Vec::new(), overrides: BTreeMap::new() }.with("pre", pre_tokenizer)
    }

    /// Even where the pre-tokenizer is Llama 3's, which asks for one.
    pub fn without_bos(pre_tokenizer: &str) -> Self {
        Self::new(pre_tokenizer).with("add_bos_token", false)
    }

    pub fn token(mut self, name: &str, kind: i32) -> Self {
        self.tokens.push((name.to_owned(), kind));
        self
    }

    /// Adds merges, written `"left right"`, and the tokens that they make.
    pub fn merges(mut self, merges: &[&str]) -> Self {
        for merge in merges {
            self.merges.push(merge.to_string());
            let token = (merge.replace(' ', ""), NORMAL);
            if !self.tokens.contains(&token) {
                self.tokens.push(token);
            }
        }
        self
    }

    /// Sets `tokenizer.ggml.{key}`.
    pub fn with(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.overrides.insert(key, Some(value.into()));
        self
    }

    pub fn without(mut self, key: &'static str) -> Self {
        self.overrides.insert(key, None);
        self
    }

    pub fn id(&self, name: &str) -> Token {
        self.tokens.iter().position(|token| token.0 == name).unwrap() as Token
    }

    pub fn load(&self) -> Result<Tokenizer> {
        let types = Array::I32(self.tokens.iter().map(|token| token.1).collect());
        let mut entries = BTreeMap::from([
            ("model", Some("gpt2".into())),
            ("tokens", Some(strings(self.tokens.iter().map(|token| &token.0)))),
            ("token_type", Some(types.into())),
            ("merges", Some(strings(&self.merges))),
        ]);
        entries.extend(self.overrides.clone());
        let entry = |(key, value): (_, Option<_>)| Some((format!("tokenizer.ggml.{key}"), value?));
        Tokenizer::from_gguf(&gguf(entries.into_iter().filter_map(entry)))
    }
}
