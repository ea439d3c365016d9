//! Chat templates, which lay out a conversation as an instruct model was trained to see it.

mod jinja;
mod stand_ins;

use compat::gguf::{Gguf, Value};
use minijinja::{ErrorKind, context};
use stand_ins::StandIns;

use super::roles::Boundary;
use super::special::Fragment;
use super::{ControlTokens, Tokenizer};
use crate::error::quoted;
use crate::metadata::optional;
use crate::{Error, Result, Token};

const KEY: &str = "tokenizer.chat_template";

/// A template is a program from the file, so its work is bounded. Real ones need a small part of this.
const FUEL: u64 = 100_000;
/// Each byte of a message adds one more.
const FUEL_PER_MESSAGE: u64 = 1_000;

/// One turn of a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message<'a> {
    /// Instructions for the whole conversation, which come first.
    System(&'a str),
    /// What the user said.
    User(&'a str),
    /// What the model replied.
    Assistant(&'a str),
}

impl<'a> Message<'a> {
    fn role_and_content(self) -> (&'static str, &'a str) {
        match self {
            Self::System(content) => ("system", content),
            Self::User(content) => ("user", content),
            Self::Assistant(content) => ("assistant", content),
        }
    }
}

/// The Jinja template in a model's file that turns a conversation into a prompt.
///
/// ```no_run
/// # use compat::gguf::Gguf;
/// use qgemm_models::{ChatTemplate, Message, Tokenizer};
///
/// let file = Gguf::open("model.gguf")?;
/// let question = Message::User("What is the capital of France?");
/// let prompt = ChatTemplate::from_gguf(&file)?.encode(&Tokenizer::from_gguf(&file)?, &[question])?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    source: String,
}

impl ChatTemplate {
    /// Reads the template in a model's metadata.
    ///
    /// # Errors
    ///
    /// If there is none, as in most models that were trained only to continue a text.
    pub fn from_gguf(file: &Gguf) -> Result<Self> {
        let source = optional(file, KEY, "a string", Value::as_str)?;
        let missing = || Error::metadata(KEY, "is missing, so the model has no format for a chat");
        Ok(Self { source: source.ok_or_else(missing)?.to_owned() })
    }

    /// The prompt after which the model replies to `messages`, until a token that
    /// [ends generation](Tokenizer::ends_generation). It starts with one BOS if the file or the
    /// template asks for that. The name of a control token in a message is ordinary text.
    ///
    /// # Errors
    ///
    /// If the template is malformed, refuses the messages, leaves out the last one or runs too long;
    /// and as for [`Tokenizer::encode`].
    pub fn encode(&self, tokenizer: &Tokenizer, messages: &[Message<'_>]) -> Result<Vec<Token>> {
        let messages = messages.iter().map(|message| message.role_and_content());
        let texts = messages.clone().map(|(_, content)| content).chain([self.source.as_str()]);
        let mut stand_ins = StandIns::new(tokenizer, texts);
        let hidden = messages.map(|(role, content)| Ok((role, stand_ins.hide(content)?)));
        let mut hidden = hidden.collect::<Result<Vec<_>>>()?;
        let prompt = self.render(tokenizer, &hidden)?;

        // A template that expects a list of text and images finds neither in a string, and says nothing.
        if let Some((_, last)) = hidden.last_mut() {
            last.push('.');
            if self.render(tokenizer, &hidden).is_ok_and(|other| other == prompt) {
                return Err(Error::metadata(KEY, "leaves out the last message"));
            }
        }

        let mut tokens = Vec::new();
        for fragment in tokenizer.user_defined_and_control.cut_out(&prompt) {
            match fragment {
                Fragment::Special(token) => tokens.push(token),
                Fragment::Text(text) => tokens
                    .extend(tokenizer.encode_bare(&stand_ins.reveal(text), ControlTokens::Ignored)),
            }
        }
        tokenizer.check(&tokens).map(|()| tokenizer.with_bos(tokens))
    }

    fn render(&self, tokenizer: &Tokenizer, messages: &[(&str, String)]) -> Result<String> {
        let name = |boundary: Boundary| {
            boundary.token.map_or("", |token| tokenizer.vocabulary[token].name.as_str())
        };
        let turn =
            |(role, text): &(&str, String)| context!(role => *role, content => text.as_str());
        let variables = context! {
            messages => Vec::from_iter(messages.iter().map(turn)),
            add_generation_prompt => true,
            bos_token => name(tokenizer.roles.bos),
            eos_token => name(tokenizer.roles.eos),
            tools => (),
            documents => (),
        };
        let for_messages = messages.iter().map(|(_, text)| FUEL_PER_MESSAGE + text.len() as u64);
        jinja::render(&self.source, variables, FUEL + for_messages.sum::<u64>()).map_err(|error| {
            let cause = match (error.kind(), error.detail()) {
                (ErrorKind::OutOfFuel, _) => "it runs too long".into(),
                (kind, Some(detail)) => format!("{kind}: {}", quoted(detail)),
                (kind, None) => kind.to_string(),
            };
            Error::metadata(KEY, format!("fails at line {}: {cause}", error.line().unwrap_or(1)))
        })
    }
}
