//! A matrix, with the number of the thread that touches each value.

use std::collections::BTreeMap;

use super::steps::{self, during};
use super::svg;

/// The pixels of a value, and of the labels on the left and at the top.
const WIDTH: usize = 24;
const HEIGHT: usize = 16;
const LEFT: usize = 26;
const TOP: usize = 18;

/// The first step shows all threads, and each further one a single thread.
pub fn draw(threads: &[Vec<Option<usize>>]) -> String {
    let (columns, mut shapes) = (threads[0].len(), String::new());
    for column in 0..columns {
        shapes += &format!(
            r#"<text x="{}" y="12" class="axis">{column}</text>"#,
            LEFT + column * WIDTH + WIDTH / 2
        );
    }
    // For each thread: its shapes, and how many values they cover.
    let mut owned = BTreeMap::<usize, (String, usize)>::new();
    for (row, owners) in threads.iter().enumerate() {
        let (mut x, y) = (LEFT, TOP + row * HEIGHT);
        let baseline = y + HEIGHT - 4;
        shapes +=
            &format!(r#"<text x="{}" y="{baseline}" class="axis end">{row}</text>"#, LEFT - 6);
        for neighbours in owners.chunk_by(|a, b| a == b) {
            let width = neighbours.len() * WIDTH;
            if let Some(thread) = neighbours[0] {
                let (shapes, values) = owned.entry(thread).or_default();
                *shapes += &format!(
                    r#"<rect x="{x}" y="{y}" width="{width}" height="{HEIGHT}" class="cell"/><text x="{}" y="{baseline}">{thread}</text>"#,
                    x + width / 2
                );
                *values += neighbours.len();
            }
            x += width;
        }
    }

    let is_one_warp = owned.keys().all(|&thread| thread < 32);
    let (noun, by) = if is_one_warp {
        ("lane", "its place among four neighbours")
    } else {
        ("thread", "its warp")
    };
    let mut captions = vec![format!(
        "Each number is a {noun}, coloured by {by}. Click one, or step through them."
    )];
    for (thread, (cells, values)) in &owned {
        let colour = ["a", "b", "c", "d"][if is_one_warp { thread % 4 } else { thread / 32 % 4 }];
        shapes +=
            &format!("<g {}>{cells}</g>", during(&format!("lit {colour}"), &[0, captions.len()]));
        captions.push(format!("The share of {noun} {thread} is {values} of these values."));
    }
    let size = [LEFT + columns * WIDTH + 1, TOP + threads.len() * HEIGHT + 1];
    steps::figure(&svg(size, "The thread that touches each value of a matrix", &shapes), &captions)
}
