//! From tokens back to text, as they arrive.

use super::vocabulary::Kind;
use super::{ControlTokens, Tokenizer, alphabet};
use crate::{Result, Token};

/// Turns a stream of tokens into text. [`Tokenizer::decoder`] makes one.
///
/// A token is bytes, and may stop in the middle of a character. The decoder holds those bytes back
/// until the rest arrive. Bytes that can't be UTF-8 come out as U+FFFD.
#[derive(Clone, Debug)]
pub struct Decoder<'a> {
    tokenizer: &'a Tokenizer,
    control: ControlTokens,
    pending: Vec<u8>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(tokenizer: &'a Tokenizer, control: ControlTokens) -> Self {
        Self { tokenizer, control, pending: Vec::new() }
    }

    /// The characters that `token` completes, which may be none.
    ///
    /// # Errors
    ///
    /// If it is not in the vocabulary.
    pub fn push(&mut self, token: Token) -> Result<String> {
        let vocab_size = self.tokenizer.vocab_size();
        if token as usize >= vocab_size {
            return Err(crate::token::refusal(token, vocab_size));
        }
        let entry = &self.tokenizer.vocabulary[token];
        match (entry.kind, self.control) {
            (Kind::Unused, _) | (Kind::Control, ControlTokens::Ignored) => {}
            (Kind::UserDefined | Kind::Control, _) => self.pending.extend(entry.name.bytes()),
            (Kind::Normal, _) => {
                // A name that is not in the alphabet can only be meant as it is written.
                let bytes: Option<Vec<u8>> = entry.name.chars().map(alphabet::byte).collect();
                self.pending.extend(bytes.as_deref().unwrap_or(entry.name.as_bytes()));
            }
        }

        let whole = self.pending.len() - unfinished_bytes(&self.pending);
        Ok(String::from_utf8_lossy(self.pending.drain(..whole).as_slice()).into_owned())
    }

    /// Ends the stream: U+FFFD if it stopped inside a character, and otherwise nothing.
    pub fn finish(self) -> String {
        String::from_utf8_lossy(&self.pending).into_owned()
    }
}

/// How many of the last `bytes` are the start of a character that more bytes could complete.
fn unfinished_bytes(bytes: &[u8]) -> usize {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    match str::from_utf8(tail) {
        Err(error) if error.error_len().is_none() => tail.len(),
        _ => 0,
    }
}
