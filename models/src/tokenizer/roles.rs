//! Which tokens begin a text, which end one, and which must never be generated.
//!
//! Files often leave this unsaid, or mark such tokens as ordinary text, so llama.cpp also knows
//! them by name. The names and exceptions here are the ones it goes by. Its last resort, which is
//! token 11 for BOS and EOS, is a comma in most vocabularies, and is not taken.

use compat::gguf::{Gguf, Value};

use super::vocabulary::{Kind, Vocabulary};
use crate::metadata::optional;
use crate::{Error, Result, Token};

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
    pub bos: Boundary,
    pub eos: Boundary,
    /// The tokens that end generation.
    pub ends: Vec<Token>,
    pub suppressed: Vec<Token>,
}

/// BOS or EOS.
#[derive(Clone, Copy)]
pub struct Boundary {
    pub token: Option<Token>,
    /// The same, if every text is to have it.
    pub added: Option<Token>,
}

impl Boundary {
    fn read(file: &Gguf, vocabulary: &Vocabulary, role: &str, by_default: bool) -> Result<Self> {
        let token = given(file, vocabulary, role)?;
        let key = format!("tokenizer.ggml.add_{role}_token");
        let is_added = optional(file, &key, "a bool", Value::as_bool)?.unwrap_or(by_default);
        if is_added && token.is_none() {
            let problem = match file.get(&id_key(role)) {
                Some(_) => format!("is not one of the {} tokens", vocabulary.len()),
                None => "is missing".into(),
            };
            return Err(Error::metadata(
                &id_key(role),
                problem + ", but every text needs that token",
            ));
        }
        Ok(Self { token, added: token.filter(|_| is_added) })
    }
}

impl Roles {
    /// Finds the roles, and corrects the kinds of the tokens that it knows by name.
    pub fn assign(file: &Gguf, vocabulary: &mut Vocabulary, bos_by_default: bool) -> Result<Self> {
        let bos = Boundary::read(file, vocabulary, "bos", bos_by_default)?;
        let eos = Boundary::read(file, vocabulary, "eos", false)?;
        // A chat template writes these two by name. Some models end their texts with real text.
        for token in [bos.token, eos.token].into_iter().flatten() {
            let entry = &mut vocabulary[token];
            if entry.kind == Kind::Normal
                && entry.name.starts_with('<')
                && entry.name.ends_with('>')
            {
                entry.kind = Kind::Control;
            }
        }

        let mut ends: Vec<Token> =
            [eos.token, given(file, vocabulary, "eot")?, given(file, vocabulary, "eom")?]
                .into_iter()
                .flatten()
                .collect();
        ends.extend(ENDS.split(' ').filter_map(|name| mark(vocabulary, name, Kind::Control)));
        for (keys, names, is_end) in INFILL {
            let mut token = None;
            for key in keys {
                token = given(file, vocabulary, key)?.or(token);
            }
            let by_name =
                || names.split(' ').find_map(|name| mark(vocabulary, name, Kind::Control));
            ends.extend(token.or_else(by_name).filter(|_| is_end));
        }
        for name in SHOWN.split(' ') {
            mark(vocabulary, name, Kind::UserDefined);
        }
        remove_false_ends(vocabulary, &mut ends);
        Ok(Self { bos, eos, ends, suppressed: suppressed(file, vocabulary)? })
    }
}

fn id_key(role: &str) -> String {
    format!("tokenizer.ggml.{role}_token_id")
}

/// The token that the file gives for `role`, if the vocabulary has it.
fn given(file: &Gguf, vocabulary: &Vocabulary, role: &str) -> Result<Option<Token>> {
    let id = optional(file, &id_key(role), "an integer", integer)?;
    Ok(id.and_then(|id| vocabulary.token(id)))
}

fn suppressed(file: &Gguf, vocabulary: &Vocabulary) -> Result<Vec<Token>> {
    let ids = optional(file, "tokenizer.ggml.suppress_tokens", "an array of integers", |value| {
        let ids = value.as_array()?;
        (0..ids.len()).map(|index| integer(&ids.get(index)?)).collect::<Option<Vec<_>>>()
    })?;
    Ok(ids.into_iter().flatten().filter_map(|id| vocabulary.token(id)).collect())
}

fn integer(value: &Value) -> Option<i128> {
    value.as_u64().map(i128::from).or(value.as_i64().map(i128::from))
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
