//! An exercise as the book shows it: its task, its command, and hints that unfold one at a time.
//!
//! An `exercise` block lists names. The words come from the files that the runner shows too.

use std::path::Path;

use anyhow::Result;

use crate::markdown;

pub fn render(names: &str) -> Result<String> {
    names.split_whitespace().map(one).collect()
}

fn one(name: &str) -> Result<String> {
    let module = name.replace('-', "_");
    let path = format!("book/exercises/kernels/src/start/{module}.rs");
    let (source, hints) = (
        markdown::read(Path::new(&path))?,
        markdown::read(Path::new(&format!("book/exercises/hints/{module}.md")))?,
    );
    let comment = source.lines().map_while(|line| line.strip_prefix("//!"));
    let task = String::from_iter(comment.flat_map(|line| [line.trim_start(), "\n"]));

    let mut page = format!(
        "<div class=\"exercise\">\n\n**`{name}`.** {task}\nWrite it in `start/{module}.rs`, and check it with `cargo run -p exercises -- {name}`.\n\n"
    );
    let titles = ["the idea", "the index arithmetic", "the outline"];
    for (title, hint) in titles.iter().zip(hints.trim().split("\n\n")) {
        page += &format!("<details><summary>A hint at {title}</summary>\n\n{hint}\n\n");
    }
    Ok(page + &"</details>".repeat(titles.len()) + "</div>\n\n")
}
