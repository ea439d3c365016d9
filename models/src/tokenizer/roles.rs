//! Which tokens begin a text, and which end one.
//!
//! Files often leave this unsaid, or mark such tokens as ordinary text, so llama.cpp also knows
//! them by name. The names and exceptions here are the ones it goes by.

use compat::gguf::{Gguf, Value};

use super::vocabulary::{Kind, Vocabulary};
use crate::metadata::optional;
use crate::{Error, Result, Token};

/// BOS and EOS, in a file that doesn't give them.
const DEFAULT_BOS_AND_EOS: Token = 11;

/// Control tokens that end generation.
const ENDS: &str = "<|endoftext|> <|end_of_text|> <|im_end|> <|ifm|im_end|> <|eot_id|> <|eom_id|> \
    <|eot|> <|end|> <|return|> <|call|> <|calls|> <|flush|> <|tool_response> <end_of_turn> \
    <end_of_utterance> <turn|> <eos> </s> <EOT> _<EOT> [EOT] [EOS] [e~[ <｜end▁of▁sentence｜>";

/// The control tokens for filling in the middle of a program: the keys that may give each one, its
/// usual names, and whether it ends generation.
#[rustfmt::skip]
const INFILL: [(&[&str], &str, bool); 6] = [
    (&["fim_pre", "prefix"], "<|fim_prefix|> <fim-prefix> <fim_prefix> <｜fim▁begin｜> <PRE> ▁<PRE> \
        <|code_prefix|> <|prefix|> <|plamo:fim_prefix|>", false),
    (&["fim_suf", "suffix"], "<|fim_suffix|> <fim-suffix> <fim_suffix> <｜fim▁hole｜> <SUF> ▁<SUF> \
        <|code_suffix|> <|suffix|> <|plamo:fim_suffix|>", false),
    (&["fim_mid", "middle"], "<|fim_middle|> <fim-middle> <fim_middle> <｜fim▁end｜> <MID> ▁<MID> \
        <|code_middle|> <|middle|> <|plamo:fim_middle|>", false),
    (&["fim_pad"], "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]", true),
    (&["fim_rep"], "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>", true),
    (&["fim_sep"], "<|file_sep|> <|plamo:file_separator|>", true),
];

/// Marks inside a reply, which its reader needs to see.
const SHOWN: &str = "<|start|> <|channel|> <|message|> <|constrain|>";

pub struct Roles {
    pub bos: Option<Token>,
    pub adds_bos: bool,
    /// EOS, if every text is to end with it.
    pub added_eos: Option<Token>,
    /// The tokens that end generation.
    pub ends: Vec<Token>,
}

impl Roles {
    /// Finds the roles, and corrects the kinds of the tokens that it knows by name.
    pub fn assign(file: &Gguf, vocabulary: &mut Vocabulary, bos_by_default: bool) -> Result<Self> {
        let size = vocabulary.len() as Token;
        let given = |role: &str| {
            let token =
                |value: &Value| Token::try_from(value.as_u64()?).ok().filter(|&id| id < size);
            let key = format!("tokenizer.ggml.{role}_token_id");
            optional(file, &key, &format!("one of the {size} tokens"), token)
        };
        let boundary = |role: &str, added_by_default: bool| {
            let token = given(role)?.or(Some(DEFAULT_BOS_AND_EOS).filter(|&id| id < size));
            let key = format!("tokenizer.ggml.add_{role}_token");
            let added = optional(file, &key, "a bool", Value::as_bool)?.unwrap_or(added_by_default);
            if added && token.is_none() {
                let key = format!("tokenizer.ggml.{role}_token_id");
                return Err(Error::metadata(&key, "is missing, but every text needs that token"));
            }
            Ok((token, added))
        };
        let (bos, adds_bos) = boundary("bos", bos_by_default)?;
        let (eos, adds_eos) = boundary("eos", false)?;

        let mut ends: Vec<Token> =
            [eos, given("eot")?, given("eom")?].into_iter().flatten().collect();
        ends.extend(ENDS.split(' ').filter_map(|name| mark(vocabulary, name, Kind::Control)));
        for (keys, names, is_end) in INFILL {
            let mut token = None;
            for key in keys {
                token = given(key)?.or(token);
            }
            let by_name =
                || names.split(' ').find_map(|name| mark(vocabulary, name, Kind::Control));
            ends.extend(token.or_else(by_name).filter(|_| is_end));
        }
        for name in SHOWN.split(' ') {
            mark(vocabulary, name, Kind::UserDefined);
        }
        remove_false_ends(vocabulary, &mut ends);
        Ok(Self { bos, adds_bos, added_eos: eos.filter(|_| adds_eos), ends })
    }
}

/// Two of [`ENDS`] mean something else in the vocabularies that these other tokens give away.
fn remove_false_ends(vocabulary: &mut Vocabulary, ends: &mut Vec<Token>) {
    let is_end = |name| vocabulary.find(name).is_some_and(|token| ends.contains(&token));
    let replies_have_parts = (is_end("<|call|>") || is_end("<|calls|>"))
        && (is_end("<|return|>") || is_end("<|flush|>"));
    let s_is_html = is_end("<|tool_response>")
        || is_end("<|plamo:eos|>")
        || vocabulary.find("<rfl:parameter name=\"").is_some();

    for (applies, name, kind) in
        [(replies_have_parts, "<|end|>", Kind::UserDefined), (s_is_html, "</s>", Kind::Normal)]
    {
        if applies && let Some(token) = mark(vocabulary, name, kind) {
            ends.retain(|&end| end != token);
        }
    }
}

/// The token called `name`, if there is one, which from now on is of this `kind`.
fn mark(vocabulary: &mut Vocabulary, name: &str, kind: Kind) -> Option<Token> {
    vocabulary.find(name).inspect(|&token| vocabulary[token].kind = kind)
}
