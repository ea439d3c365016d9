//! Names and numbers as people read them.

use std::fmt::Display;
use std::path::Path;

/// `text` with escapes for the characters that would move a terminal's cursor or reorder its line.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders {
            escaped.extend(character.escape_debug());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The first `max_chars` characters of `text`, and an ellipsis if there were more.
pub fn shortened(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((cut, _)) => format!("{}...", &text[..cut]),
        None => text.to_owned(),
    }
}

/// A name from a file, cut short enough that one absurd name doesn't widen every row of a table.
pub fn short_name(name: &str) -> String {
    const LONGER_THAN_ANY_REAL_NAME: usize = 120;
    shortened(name, LONGER_THAN_ANY_REAL_NAME)
}

/// How messages call a tensor.
pub fn tensor_named(name: &str) -> String {
    format!("tensor {:?}", short_name(name))
}

/// How a message about a tensor of `file` starts.
pub fn tensor_in(file: &Path, name: &str) -> String {
    format!("{}: {}", file.display(), tensor_named(name))
}

/// The items, with commas between them.
pub fn listed(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// A count and its noun, such as `1 token` or `8 tokens`.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// A size such as `87.5 MiB`.
pub fn binary_size(bytes: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.checked_ilog(1024).unwrap_or(0) {
        0 => format!("{bytes} B"),
        power => {
            format!("{:.1} {}", bytes as f64 / 1024_u64.pow(power) as f64, UNITS[power as usize])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_disturbs_a_terminal_is_escaped() {
        assert_eq!(printable("a\n\x1b[2J\u{9b}\u{202e}"), r"a\n\u{1b}[2J\u{9b}\u{202e}");
        assert_eq!(printable(r#""Ġthe" 語 C:\x"#), r#""Ġthe" 語 C:\x"#);
    }

    #[test]
    fn text_is_cut_between_characters() {
        assert_eq!(shortened("ééé", 2), "éé...");
        assert_eq!(shortened("ééé", 3), "ééé");
    }

    #[test]
    fn sizes_take_the_largest_unit_that_fits() {
        let sizes = [0, 1023, 1024, 3 << 19, u64::MAX].map(binary_size);
        assert_eq!(sizes, ["0 B", "1023 B", "1.0 KiB", "1.5 MiB", "16.0 EiB"]);
    }
}
