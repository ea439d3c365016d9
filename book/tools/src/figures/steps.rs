//! Figures that the reader steps through. `book/theme/steps.js` adds the controls.
//!
//! An element says in `data-step` which steps it belongs to, and has the class `now` during those. In the
//! other steps, one of the class `only` is hidden, and one of the class `lit` is dimmed. Without scripts,
//! the first step shows.
//!
//! In a `steps` block, each line that starts with `# ` is a step's caption, and a diagram follows it.

use anyhow::{Result, ensure};

use super::{diagram, escape};

pub fn render(source: &str) -> Result<String> {
    let (mut frames, mut captions) = (String::new(), Vec::new());
    let source = format!("\n{source}");
    for (step, frame) in source.split("\n# ").skip(1).enumerate() {
        let (caption, rows) = frame.split_once('\n').unwrap_or((frame, ""));
        frames +=
            &format!("<div {}>{}</div>", during("only", &[step]), diagram::render(rows)?.trim());
        captions.push(caption.to_owned());
    }
    ensure!(!captions.is_empty(), "a `steps` block has no line that starts with `# `");
    Ok(figure(&frames, &captions))
}

/// The attributes of an element of these `classes` that belongs to these `steps`.
pub fn during(classes: &str, steps: &[usize]) -> String {
    let now = if steps.contains(&0) { " now" } else { "" };
    let steps = Vec::from_iter(steps.iter().map(usize::to_string)).join(" ");
    format!(r#"class="{classes}{now}" data-step="{steps}""#)
}

/// `picture`, with a caption for each of its steps.
pub fn figure(picture: &str, captions: &[String]) -> String {
    let caption = |(step, text): (usize, &String)| {
        format!("<span {}>{}</span>", during("only", &[step]), escape(text))
    };
    let (count, captions) =
        (captions.len(), String::from_iter(captions.iter().enumerate().map(caption)));
    format!(
        "<figure data-steps=\"{count}\">{picture}<figcaption aria-live=\"polite\">{captions}</figcaption></figure>\n"
    )
}

#[cfg(test)]
mod tests {
    use super::render;

    #[test]
    fn only_the_first_step_shows_at_first() {
        let html = render("# one < two\na | b\n# then\nc | d\n").unwrap();
        assert!(html.contains(r#"<span class="only now" data-step="0">one &lt; two</span>"#));
        assert!(
            html.contains(r#"<div class="only" data-step="1">"#)
                && html.contains(r#"data-steps="2""#)
        );
        assert!(render("a | b").is_err());
    }
}
