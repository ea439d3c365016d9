//! Jinja as Hugging Face's `transformers` sets it up, which is what chat templates are written for.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Kwargs;
use minijinja::{Environment, Error, ErrorKind, Value, filters};
use regex::Regex;

/// Renders the template `source`, unless that takes more than this much `fuel`: one for each
/// instruction, and for each 64 bytes that it makes.
pub fn render(source: &str, variables: Value, fuel: u64) -> Result<String, Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", raise_exception);
    jinja.add_function("strftime_now", strftime_now);
    jinja.add_filter("tojson", tojson);
    // Templates ask this of `tools`. MiniJinja can loop over none, but Python can't.
    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    jinja.set_fuel(Some(fuel));

    // These tags mark the assistant's part for training, and leave the text as it is.
    let generation = Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})");
    let source = generation.expect("the pattern is valid").replace_all(source, "${1}with${2}");
    jinja.render_str(&source, variables)
}

fn raise_exception(message: String) -> Result<Value, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let mut now = String::new();
    write!(now, "{}", chrono::Utc::now().format(format))
        .map_err(|_| Error::new(ErrorKind::InvalidOperation, "strftime_now has a bad format"))?;
    Ok(now)
}

/// Python's `json.dumps`, where Jinja's own filter would escape four characters for HTML.
fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(Error::new(ErrorKind::InvalidOperation, "ensure_ascii is not supported"));
    }
    let escapes = [(r"\u003c", "<"), (r"\u003e", ">"), (r"\u0026", "&"), (r"\u0027", "'")];
    let unescape = |part: &str| {
        escapes.iter().fold(part.to_owned(), |part, (escape, plain)| part.replace(escape, plain))
    };
    // The second half of an escaped backslash starts no escape.
    let json = filters::tojson(value, None, options)?.to_string();
    Ok(Vec::from_iter(json.split(r"\\").map(unescape)).join(r"\\"))
}
