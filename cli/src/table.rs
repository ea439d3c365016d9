//! Text in aligned columns.

use std::array::from_fn;
use std::fmt;

use unicode_width::UnicodeWidthStr;

use crate::text::printable;

const GAP: &str = "  ";

/// The side of its column that a cell keeps to.
#[derive(Clone, Copy)]
pub enum Align {
    /// For words.
    Left,
    /// For numbers.
    Right,
}

/// A row of headings, and rows of cells under it. Displaying it ends each row with a newline.
///
/// A column in which every row has an empty cell is left out, with its heading.
pub struct Table<const COLUMNS: usize> {
    aligns: [Align; COLUMNS],
    rows: Vec<[String; COLUMNS]>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    /// A table with these headings and no rows yet.
    pub fn new(columns: [(&str, Align); COLUMNS]) -> Self {
        let headings = columns.map(|(heading, _)| heading.to_owned());
        Self { aligns: columns.map(|(_, align)| align), rows: vec![headings] }
    }

    /// Adds a row. Control characters are escaped, so cells may come straight from a file.
    pub fn push(&mut self, cells: [&dyn fmt::Display; COLUMNS]) {
        self.rows.push(cells.map(|cell| printable(&cell.to_string())));
    }

    fn shows(&self, column: usize) -> bool {
        let body = &self.rows[1..];
        body.is_empty() || body.iter().any(|row| !row[column].is_empty())
    }
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; COLUMNS] =
            from_fn(|column| self.rows.iter().map(|row| row[column].width()).fold(0, usize::max));
        let columns: Vec<_> = (0..COLUMNS).filter(|&column| self.shows(column)).collect();
        for row in &self.rows {
            let padded = |&column: &usize| {
                let cell = &row[column];
                let padding = " ".repeat(widths[column] - cell.width());
                match self.aligns[column] {
                    Align::Left => format!("{cell}{padding}"),
                    Align::Right => format!("{padding}{cell}"),
                }
            };
            let cells: Vec<_> = columns.iter().map(padded).collect();
            writeln!(f, "{}", cells.join(GAP).trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Align::{Left, Right};
    use super::*;

    #[test]
    fn columns_line_up_after_escaping() {
        let mut table = Table::new([("name", Left), ("n", Right), ("note", Left)]);
        table.push([&"é", &100, &""]);
        table.push([&"a\nbc", &7, &"last"]);
        let expected = ["name     n  note", "é      100", r"a\nbc    7  last", ""];
        assert_eq!(table.to_string(), expected.join("\n"));
    }

    #[test]
    fn cells_are_as_wide_as_a_terminal_shows_them() {
        let mut table = Table::new([("name", Left), ("n", Right)]);
        table.push([&"重み", &1]);
        table.push([&"e\u{301}", &2]);
        assert_eq!(table.to_string(), "name  n\n重み  1\ne\u{301}     2\n");
    }

    #[test]
    fn a_column_of_empty_cells_is_left_out() {
        let mut table = Table::new([("a", Left), ("b", Left), ("c", Left)]);
        assert_eq!(table.to_string(), "a  b  c\n");
        table.push([&1, &"", &3]);
        assert_eq!(table.to_string(), "a  c\n1  3\n");
    }
}
