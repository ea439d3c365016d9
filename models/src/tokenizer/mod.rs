//! Byte-level byte-pair encoding (BPE), token for token as llama.cpp does it, except where that would
//! guess or leave something out.
//!
//! ```text
//! "Hi, tokens<|im_end|>"
//! "Hi, tokens"               <|im_end|>    special tokens are cut out whole        (special.rs)
//! "Hi"  ","  " tokens"                     the rest is split into words            (words.rs)
//!  H i   ,    Ġ t o k e n s                each byte is a letter of an alphabet    (alphabet.rs)
//!  Hi    ,    Ġtoken s                     neighbours merge, in a learned order    (merges.rs)
//! ```

pub(crate) mod alphabet;
mod chat;
mod decoder;
mod merges;
mod roles;
mod special;
mod vocabulary;
mod words;

use std::fmt;

use compat::gguf::{Gguf, Value};

pub use chat::{ChatTemplate, Message};
pub use decoder::Decoder;
use merges::Merges;
use roles::Roles;
use special::{Fragment, SpecialTokens};
use vocabulary::{Kind, Vocabulary};
use words::PreTokenizer;

use crate::metadata::required;
use crate::{Error, Result, Token, token};

/// Whether control tokens, such as `<|im_end|>`, have a form in text.
///
/// Tokens that the file marks as user-defined always do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControlTokens {
    /// A control token's name encodes as the token, and the token decodes as its name: for a prompt
    /// that is written in a model's own format.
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
    user_defined: SpecialTokens,
    user_defined_and_control: SpecialTokens,
    pre_tokenizer: PreTokenizer,
    merges: Merges,
}

impl Tokenizer {
    /// Reads the tokenizer in a model's metadata.
    ///
    /// # Errors
    ///
    /// If the vocabulary is malformed, the tokenizer is not `gpt2`, or the pre-tokenizer is not named
    /// as `gpt-2`, `smollm`, `llama-bpe`, `qwen2` or `default`; and if every text needs a BOS or an
    /// EOS that the vocabulary lacks.
    pub fn from_gguf(file: &Gguf) -> Result<Self> {
        let model = required(file, "tokenizer.ggml.model", "a string", Value::as_str)?;
        if model != "gpt2" {
            let supported = "gpt2, the byte-level BPE";
            return Err(Error::Unsupported { what: "tokenizer", name: model.into(), supported });
        }
        let pre_tokenizer = PreTokenizer::read(file)?;
        let mut vocabulary = Vocabulary::read(file)?;
        let roles = Roles::assign(file, &mut vocabulary, pre_tokenizer.is_llama3)?;
        let special = |kinds| SpecialTokens::new(&vocabulary, kinds);
        Ok(Self {
            user_defined: special(&[Kind::UserDefined])?,
            user_defined_and_control: special(&[Kind::UserDefined, Kind::Control])?,
            merges: Merges::read(file)?,
            vocabulary,
            roles,
            pre_tokenizer,
        })
    }

    /// The tokens of a whole text, between BOS and EOS if the file asks for them. A text that has
    /// its own gets no second.
    ///
    /// Some vocabularies lack tokens for a few rare bytes. A character that needs one gets an id that is in
    /// no vocabulary, and that [`check`](Self::check), decoders and sessions refuse by naming the character.
    pub fn encode(&self, text: &str, control: ControlTokens) -> Vec<Token> {
        let mut tokens = self.encode_bare(text, control);
        let eos = self.roles.eos.added.filter(|eos| tokens.last() != Some(eos));
        tokens = self.with_bos(tokens);
        tokens.extend(eos);
        tokens
    }

    /// Like [`encode`](Self::encode), but never adds EOS: for a text that a model is to continue.
    ///
    /// # Errors
    ///
    /// If it has a character that the vocabulary can't spell.
    pub fn encode_prompt(&self, text: &str, control: ControlTokens) -> Result<Vec<Token>> {
        let tokens = self.with_bos(self.encode_bare(text, control));
        self.check(&tokens).map(|()| tokens)
    }

    /// Like [`encode`](Self::encode), but never adds BOS or EOS: for a text that continues another.
    pub fn encode_bare(&self, text: &str, control: ControlTokens) -> Vec<Token> {
        let special = match control {
            ControlTokens::Named => &self.user_defined_and_control,
            ControlTokens::Ignored => &self.user_defined,
        };
        let mut tokens = Vec::new();
        for fragment in special.cut_out(text) {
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

    /// Fails unless all `tokens` are in the vocabulary.
    ///
    /// # Errors
    ///
    /// Naming the first that is not, or the character that it stands for.
    pub fn check(&self, tokens: &[Token]) -> Result<()> {
        token::check(tokens, self.vocab_size())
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
        self.roles.bos.token
    }

    /// Whether [`encode`](Self::encode) starts with it.
    pub fn adds_bos(&self) -> bool {
        self.roles.bos.added.is_some()
    }

    /// Whether a model that produces `token` has finished: its text, its turn or its message.
    pub fn ends_generation(&self, token: Token) -> bool {
        self.roles.ends.contains(&token)
    }

    /// The tokens that the file says must never be generated, for [`Sampler::suppress`].
    ///
    /// [`Sampler::suppress`]: crate::Sampler::suppress
    pub fn suppressed(&self) -> &[Token] {
        &self.roles.suppressed
    }

    fn with_bos(&self, tokens: Vec<Token>) -> Vec<Token> {
        let bos = self.roles.bos.added.filter(|bos| tokens.first() != Some(bos));
        bos.into_iter().chain(tokens).collect()
    }

    fn encode_word(&self, word: &str, tokens: &mut Vec<Token>) {
        // A token of any other kind would not decode as these bytes.
        let find = |bytes: &[u8]| {
            let token = self.vocabulary.find(&String::from_iter(alphabet::spell(bytes)));
            token.filter(|&token| self.vocabulary[token].kind == Kind::Normal)
        };
        // Llama 3 has tokens that its merges don't lead to, and takes them where they are a word.
        if self.pre_tokenizer.is_llama3
            && let Some(token) = find(word.as_bytes())
        {
            return tokens.push(token);
        }
        let unspellable = |at| {
            let character = word[word.floor_char_boundary(at)..].chars().next();
            token::unspellable(character.expect("the byte is in the word"))
        };
        let mut start = 0;
        for piece in self.merges.apply(word.as_bytes()) {
            if let Some(token) = find(piece) {
                tokens.push(token);
            } else {
                for (at, &byte) in (start..).zip(piece) {
                    tokens.push(find(&[byte]).unwrap_or_else(|| unspellable(at)));
                }
            }
            start += piece.len();
        }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("vocab_size", &self.vocab_size()).finish_non_exhaustive()
    }
}
