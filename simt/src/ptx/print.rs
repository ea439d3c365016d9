//! `println!` on a GPU: Rust formats the line, and the driver's `vprintf` carries it to the host.

use core::fmt::{self, Write};

/// A C string under construction. The last byte always stays zero.
struct Line {
    bytes: [u8; 256],
    length: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for &byte in text.as_bytes().iter().take(self.bytes.len() - 1 - self.length) {
            self.bytes[self.length] = byte;
            self.length += 1;
        }
        Ok(())
    }
}

/// The body of [`println!`](crate::println).
pub fn print_line(arguments: fmt::Arguments<'_>) {
    let mut line = Line { bytes: [0; 256], length: 0 };
    _ = line.write_fmt(arguments);
    let text = line.bytes.as_ptr();
    // SAFETY: the format takes one argument, and that is a string that ends in a zero.
    unsafe { core::arch::nvptx::vprintf(c"%s\n".as_ptr().cast(), (&raw const text).cast()) };
}
