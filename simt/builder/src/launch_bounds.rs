//! Rust has no syntax for launch bounds, so `#[kernel]` leaves them as a comment in the kernel's
//! body, and this moves them to the entry's header, where `ptxas` budgets registers by them.

use std::fmt::Write;

use crate::Result;

const ENTRY: &str = ".visible .entry ";
const MARKER: &str = "// launch bounds:";

/// Adds the directives to each entry, and drops comments and blank lines, which are much of the text.
pub fn apply(ptx: &str) -> Result<String> {
    let mut result = String::with_capacity(ptx.len());
    let mut end_of_header = None;
    let mut in_header = false;
    for line in ptx.lines() {
        if let Some(directives) = line.trim_start().strip_prefix(MARKER) {
            let position = end_of_header.take().ok_or("launch bounds outside a kernel")?;
            result.insert_str(position, &format!("{}\n", directives.trim()));
            continue;
        }
        in_header |= line.starts_with(ENTRY);
        if in_header && line.starts_with('{') {
            (in_header, end_of_header) = (false, Some(result.len()));
        }
        let code = line.split_once("//").map_or(line, |(code, _)| code).trim_end();
        if !code.is_empty() {
            writeln!(result, "{code}")?;
        }
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    #[test]
    fn bounds_move_to_the_header_of_their_own_entry() {
        let entry = |name, bounds| {
            format!(
                ".visible .entry {name}(\n)\n{{\n\n\t// launch bounds: {bounds}\n\tret; // done\n}}\n"
            )
        };
        let ptx = entry("first", ".maxntid 64") + &entry("second", ".maxntid 256");
        let expected = ".visible .entry first(\n)\n.maxntid 64\n{\n\tret;\n}\n\
                        .visible .entry second(\n)\n.maxntid 256\n{\n\tret;\n}\n";
        assert_eq!(super::apply(&ptx).unwrap(), expected);
    }
}
