//! A model to run, with errors that name its file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use models::{ChatTemplate, Message, Model, Session, Token, Tokenizer};
use qgemm::Device;
use qgemm::gguf::Gguf;

use crate::console::notice;

/// A file whose tokenizer has been read, and whose weights have not.
pub struct ModelFile<'a> {
    path: &'a Path,
    file: Gguf,
    /// The file's own.
    pub tokenizer: Tokenizer,
}

impl<'a> ModelFile<'a> {
    /// Opens the model, or any shard of a split one.
    pub fn open(path: &'a Path) -> Result<Self> {
        let file = Gguf::open(path)?;
        let tokenizer = Tokenizer::from_gguf(&file).with_context(|| path.display().to_string())?;
        Ok(Self { path, file, tokenizer })
    }

    /// Whether it says how to lay out a conversation, as an instruct model does.
    pub fn has_chat_template(&self) -> bool {
        ChatTemplate::from_gguf(&self.file).is_ok()
    }

    /// The prompt after which the model replies to `messages`.
    pub fn encode_chat(&self, messages: &[Message<'_>]) -> Result<Vec<Token>> {
        ChatTemplate::from_gguf(&self.file)
            .and_then(|template| template.encode(&self.tokenizer, messages))
            .with_context(|| self.path.display().to_string())
    }

    /// Uploads the weights, for a session whose `context` may depend on them.
    pub fn start(&self, device: &Device, context: impl FnOnce(&Model) -> usize) -> Result<Session> {
        let start = || {
            let model = Model::load(device, &self.file)?;
            let (tokens, rows) = (self.tokenizer.vocab_size(), model.vocab_size());
            ensure!(tokens == rows, "the tokenizer has {tokens} tokens, but the embeddings {rows}");
            let (context, trained) = (context(&model), model.trained_context());
            let session = Session::new(&model, context)?;
            if context > trained {
                notice(format_args!(
                    "warning: the model was trained on only {trained} tokens at a time"
                ));
            }
            Ok(session)
        };
        start().with_context(|| self.path.display().to_string())
    }
}
