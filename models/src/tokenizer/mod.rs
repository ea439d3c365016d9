//! Byte-level byte-pair encoding (BPE), token for token as llama.cpp does it.
//!
//! ```text
//! "Hi, tokens<|im_end|>"
//! "Hi, tokens"               <|im_end|>    special tokens are cut out whole
//! "Hi"  ","  " tokens"                     the rest is split into words            (words.rs)
//!  H i   ,    Ġ t o k e n s                each byte is a letter of an alphabet    (alphabet.rs)
//!  Hi    ,    Ġtoken s                     neighbours merge, in a learned order    (merges.rs)
//! ```

pub(crate) mod alphabet;
mod decoder;
mod merges;
mod roles;
mod vocabulary;
mod words;

use std::fmt;

use compat::gguf::{Gguf, Value};

pub use decoder::Decoder;
use merges::Merges;
use roles::Roles;
use vocabulary::{Kind, Vocabulary};
use words::PreTokenizer;

use crate::metadata::{optional, required};
use crate::{Error, Result, Token};

/// Whether control tokens, such as `<|im_end|>`, have a form in text.
///
/// Tokens that the file marks as user-defined always do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControlTokens {
    /// A control token's name encodes as the token, and the token decodes as its name: for a prompt
    /// in a chat template.
    Named,
    /// Its name is ordinary text, and the token decodes as nothing: for text from elsewhere.
    Ignored,
}

/// A model's own tokenizer.
///
/// ```no_run
/// # use compat::gguf::Gguf;
/// use qgemm_models::{ControlTokens, Tokenizer};
///
/// let tokenizer = Tokenizer::from_gguf(&Gguf::open("model.gguf")?)?;
/// let mut decoder = tokenizer.decoder(ControlTokens::Ignored);
/// for token in tokenizer.encode("Grüße, 世界", ControlTokens::Named) {
///     print!("{}", decoder.push(token)?);
/// }
/// println!("{}", decoder.finish());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Tokenizer {
    vocabulary: Vocabulary,
    roles: Roles,
    /// The tokens that are cut out of a text whole, longest first.
    special: Vec<Token>,
    pre_tokenizer: PreTokenizer,
    merges: Merges,
}

/// A stretch of the input, once special tokens are cut out.
enum Fragment<'a> {
    Text(&'a str),
    Special(Token),
}

impl Tokenizer {
    /// Reads the tokenizer in a model's metadata.
    ///
    /// # Errors
    ///
    /// If the vocabulary is malformed, the tokenizer is not `gpt2`, or the pre-tokenizer is not
    /// `gpt-2`, `smollm`, `llama-bpe`, `qwen2` or `default`, which a file that names none gets.
    pub fn from_gguf(file: &Gguf) -> Result<Self> {
        let model = required(file, "tokenizer.ggml.model", "a string", Value::as_str)?;
        if model != "gpt2" {
            let supported = "gpt2, the byte-level BPE";
            return Err(Error::Unsupported { what: "tokenizer", name: model.into(), supported });
        }
        let pre = optional(file, "tokenizer.ggml.pre", "a string", Value::as_str)?;
        let pre_tokenizer = PreTokenizer::named(pre.unwrap_or_default())?;
        let mut vocabulary = Vocabulary::read(file)?;
        let roles = Roles::assign(file, &mut vocabulary, pre_tokenizer.is_llama3)?;
        let special = vocabulary.special_tokens();
        Ok(Self { vocabulary, roles, special, pre_tokenizer, merges: Merges::read(file)? })
    }

    /// The tokens of a whole text, between BOS and EOS if the file asks for them.
    ///
    /// As in llama.cpp, a byte that the vocabulary has no token for is left out.
    pub fn encode(&self, text: &str, control: ControlTokens) -> Vec<Token> {
        let bos = self.bos().filter(|_| self.adds_bos());
        bos.into_iter().chain(self.encode_bare(text, control)).chain(self.roles.added_eos).collect()
    }

    /// Like [`encode`](Self::encode), but never adds BOS or EOS: for a text that continues another.
    pub fn encode_bare(&self, text: &str, control: ControlTokens) -> Vec<Token> {
        let mut tokens = Vec::new();
        for fragment in self.cut_out_special(text, control) {
            match fragment {
                Fragment::Special(token) => tokens.push(token),
                Fragment::Text(text) => {
                    for word in self.pre_tokenizer.split(text) {
                        self.encode_word(word, &mut tokens);
                    }
                }
            }
        }
        tokens
    }

    /// A decoder for one stream of tokens.
    pub fn decoder(&self, control: ControlTokens) -> Decoder<'_> {
        Decoder::new(self, control)
    }

    /// How many tokens there are.
    pub fn vocab_size(&self) -> usize {
        self.vocabulary.len()
    }

    /// The token for the beginning of a text, if the model has one.
    pub fn bos(&self) -> Option<Token> {
        self.roles.bos
    }

    /// Whether [`encode`](Self::encode) starts with it.
    pub fn adds_bos(&self) -> bool {
        self.roles.adds_bos
    }

    /// Whether a model that produces `token` has finished: its text, its turn or its message.
    pub fn ends_generation(&self, token: Token) -> bool {
        self.roles.ends.contains(&token)
    }

    /// Where two special tokens overlap, the longer wins, even if the shorter starts first.
    fn cut_out_special<'a>(&self, text: &'a str, control: ControlTokens) -> Vec<Fragment<'a>> {
        let mut fragments = vec![Fragment::Text(text)];
        for &token in &self.special {
            let entry = &self.vocabulary[token];
            let ignored = entry.kind == Kind::Control && control == ControlTokens::Ignored;
            if ignored || !text.contains(&entry.name) {
                continue;
            }
            for fragment in std::mem::take(&mut fragments) {
                let Fragment::Text(mut rest) = fragment else {
                    fragments.push(fragment);
                    continue;
                };
                while let Some((before, after)) = rest.split_once(&entry.name) {
                    fragments.extend([Fragment::Text(before), Fragment::Special(token)]);
                    rest = after;
                }
                fragments.push(Fragment::Text(rest));
            }
        }
        fragments
    }

    fn encode_word(&self, word: &str, tokens: &mut Vec<Token>) {
        let find = |bytes: &[u8]| self.vocabulary.find(&String::from_iter(alphabet::spell(bytes)));
        // Llama 3 has tokens that its merges don't lead to, and takes them where they are a word.
        if self.pre_tokenizer.is_llama3
            && let Some(token) = find(word.as_bytes())
        {
            return tokens.push(token);
        }
        for piece in self.merges.apply(word.as_bytes()) {
            match find(piece) {
                Some(token) => tokens.push(token),
                // Of a piece that has no token, llama.cpp saves only the visible ASCII.
                None => {
                    let visible = piece.iter().filter(|byte| byte.is_ascii_graphic());
                    tokens.extend(visible.filter_map(|&byte| find(&[byte])));
                }
            }
        }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("vocab_size", &self.vocab_size()).finish_non_exhaustive()
    }
}
