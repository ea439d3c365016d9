//! The book's pictures. Each kind is a fenced block, which becomes HTML or SVG in the reader's theme.
//!
//! | Block | Draws |
//! |---|---|
//! | [`diagram`] | Rows of coloured cells. |
//! | [`steps`] | Several diagrams, one at a time. |
//! | [`trace`] | Which thread of a real kernel touches what. |
//! | [`roofline`] | Measured kernels under a card's limits. |

pub mod diagram;
mod memory;
mod owners;
pub mod roofline;
pub mod steps;
pub mod trace;

fn escape(text: &str) -> String {
    text.trim().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// A picture that a narrow page scrolls, where shrinking would make its numbers too small to read.
fn svg([width, height]: [usize; 2], description: &str, shapes: &str) -> String {
    let (description, least) = (escape(description), width * 4 / 5);
    format!(
        r#"<div class="drawing"><svg viewBox="0 0 {width} {height}" style="max-width:{width}px;min-width:{least}px" role="img" aria-label="{description}">{shapes}</svg></div>"#
    )
}
