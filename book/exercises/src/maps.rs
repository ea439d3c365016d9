//! Pictures of which outputs are wrong, and of which threads wrote them.

use std::panic::Location;

use simt::sim::Profile;
use simt::{Dim3, warp};

/// In the order in which one hides another, where several share a character.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Right,
    Unwritten,
    Wrong,
}

impl State {
    fn symbol(self) -> char {
        match self {
            Self::Right => '.',
            Self::Unwritten => '?',
            Self::Wrong => 'x',
        }
    }
}

const WIDTH: usize = 64;
const HEIGHT: usize = 20;

/// A matrix with rows of `columns`, shrunk to fit a terminal. A single row is broken into lines.
pub fn draw_outputs(name: &str, states: &[State], columns: usize) -> String {
    let is_one_row = states.len() == columns;
    // A character stands for so many rows and columns.
    let (line, down, across) = if is_one_row {
        let across = columns.div_ceil(WIDTH * HEIGHT).next_power_of_two();
        (WIDTH * across, 1, across)
    } else {
        let down = (states.len() / columns).div_ceil(HEIGHT).next_power_of_two();
        (columns, down, columns.div_ceil(WIDTH).next_power_of_two())
    };
    let scale = match (down, across) {
        (1, 1) => String::new(),
        (1, _) => format!("; a character stands for {across} neighbours"),
        (_, 1) => format!("; a line stands for {down} rows"),
        _ => format!("; a character stands for {down} rows by {across} columns"),
    };
    let mut text = format!("\nThe whole of {name} (. right, x wrong, ? never written{scale}):\n");
    for (number, band) in states.chunks(line * down).enumerate() {
        let worst = |first: usize| {
            let cells = band.chunks(line).flat_map(|row| row.iter().skip(first).take(across));
            cells.max().map(|state| state.symbol())
        };
        let symbols = String::from_iter((0..line).step_by(across).filter_map(worst));
        let first = number * if is_one_row { line } else { down };
        text += &format!("{first:>8}  {symbols}\n");
    }
    text
}

#[derive(Clone, Copy)]
struct Writer {
    block: u64,
    thread: u64,
    location: &'static Location<'static>,
}

/// The thread that stored each element of an output.
pub struct Writers {
    grid: Dim3,
    block: Dim3,
    of_element: Vec<Option<Writer>>,
}

impl Writers {
    /// For `count` elements of `size` bytes from the address `start`, from a profile that has traced its stores.
    pub fn new(profile: &Profile, start: u64, size: usize, count: usize) -> Self {
        let mut of_element = vec![None; count];
        for request in &profile.trace {
            for (lane, address) in (0..).zip(request.addresses) {
                let Some(offset) = address.and_then(|address| address.checked_sub(start)) else {
                    continue;
                };
                let thread = u64::from(request.warp * warp::SIZE + lane);
                let writer = Writer { block: request.block, thread, location: request.location };
                let (first, elements) =
                    (offset as usize / size, (request.width as usize).div_ceil(size));
                of_element
                    .iter_mut()
                    .skip(first)
                    .take(elements)
                    .for_each(|slot| *slot = Some(writer));
            }
        }
        Self { grid: profile.config.grid, block: profile.config.block, of_element }
    }

    pub fn has(&self, element: usize) -> bool {
        self.of_element[element].is_some()
    }

    /// A sentence that names the writer of `element`, and a map of how each thread of that block has done.
    pub fn blame(&self, element: usize, states: &[State]) -> Option<(String, String)> {
        let Writer { block, thread, location } = self.of_element[element]?;
        let (block_place, thread_place) = (place(block, self.grid), place(thread, self.block));
        let (file, line) = (location.file(), location.line());
        let sentence =
            format!("Thread {thread_place} of block {block_place} wrote it, at {file}:{line}\n");

        let mut threads = vec![None; self.block.count() as usize];
        for (writer, &state) in self.of_element.iter().zip(states) {
            if let Some(writer) = writer.filter(|writer| writer.block == block) {
                let worst = &mut threads[writer.thread as usize];
                *worst = Some(state).max(*worst);
            }
        }
        let mut map = format!(
            "\nThe lanes of block {block_place} (. all right, x something wrong, - wrote none of it):\n"
        );
        for (number, lanes) in threads.chunks(warp::SIZE as usize).enumerate() {
            let symbols =
                String::from_iter(lanes.iter().map(|state| state.map_or('-', State::symbol)));
            map += &format!("{:>8}  {symbols}\n", format!("warp {number}"));
        }
        Some((sentence, map))
    }
}

/// The coordinates of the thread or the block with this `number`. Along x alone, that is the number itself.
fn place(number: u64, extent: Dim3) -> String {
    let [width, height, _] = extent.0.map(u64::from);
    if extent.count() == width {
        return number.to_string();
    }
    format!("({}, {}, {})", number % width, number / width % height, number / width / height)
}

#[cfg(test)]
mod tests {
    use super::State::{Right, Unwritten, Wrong};
    use super::draw_outputs;

    #[test]
    fn a_large_matrix_shrinks_to_the_worst_of_each_patch() {
        let mut states = vec![Right; 40 * 128];
        (states[3 * 128 + 5], states[2 * 128 + 4], states[40 * 128 - 1]) =
            (Wrong, Unwritten, Unwritten);
        let map = draw_outputs("y", &states, 128);
        assert!(
            map.contains("2 rows by 2 columns") && map.contains("\n       2  ..x....."),
            "{map}"
        );
        assert!(map.ends_with("..?\n") && map.lines().count() == 2 + 20, "{map}");
    }

    #[test]
    fn one_row_is_broken_into_lines() {
        let map = draw_outputs("y", &[[Right; 65].as_slice(), &[Wrong]].concat(), 66);
        assert!(map.ends_with("\n      64  .x\n"), "{map}");
    }
}
