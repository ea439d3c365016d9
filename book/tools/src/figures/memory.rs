//! A warp's requests, over lines of memory. A row is 128 bytes: four sectors, or the 32 banks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::steps::{self, during};
use super::svg;
use super::trace::Request;

/// The bytes of a row.
pub const LINE: usize = 128;
const SECTOR: usize = 32;
const BANK: usize = 4;
/// The pixels of four bytes, of a row, and of the labels on the left and at the top.
const WORD: usize = 19;
const ROW: usize = 17;
const LEFT: usize = 78;
const TOP: usize = 20;

/// The lines that a figure's requests touch. Those between them are left out.
struct Lines(Vec<usize>);

impl Lines {
    fn of(requests: &[Request]) -> Self {
        let addresses = requests.iter().flat_map(|request| request.addresses.iter().flatten());
        Self(Vec::from_iter(BTreeSet::from_iter(addresses.map(|address| address / LINE))))
    }

    /// The left and the top of the byte at `address`.
    fn corner(&self, address: usize) -> (usize, usize) {
        let row = self.0.partition_point(|&line| line < address / LINE);
        (LEFT + address % LINE * WORD / BANK, TOP + row * ROW)
    }

    fn rectangle(&self, address: usize, bytes: usize, class: &str) -> String {
        let ((x, y), width) = (self.corner(address), bytes * WORD / BANK);
        format!(r#"<rect x="{x}" y="{y}" width="{width}" height="{ROW}" class="{class}"/>"#)
    }

    /// The bytes that these `lanes` all want, with the first one's number.
    fn wanted(&self, address: usize, bytes: usize, lanes: &[usize]) -> String {
        let ((x, y), more) = (self.corner(address), if lanes.len() > 1 { "+" } else { "" });
        let (x, y) = (x + bytes * WORD / BANK / 2, y + ROW - 4);
        self.rectangle(address, bytes, "cell a")
            + &format!(r#"<text x="{x}" y="{y}">{}{more}</text>"#, lanes[0])
    }

    /// The picture of `shapes`, over a grid of `unit` bytes that are each called `name`.
    fn draw(&self, name: &str, unit: usize, shapes: &str) -> String {
        let mut grid = format!(r#"<text x="{}" y="13" class="end">{name}</text>"#, LEFT - 6);
        for (number, start) in (0..LINE).step_by(unit).enumerate() {
            let middle = LEFT + (start + unit / 2) * WORD / BANK;
            grid += &format!(r#"<text x="{middle}" y="13">{number}</text>"#);
        }
        for start in self.0.iter().map(|line| line * LINE) {
            let y = self.corner(start).1 + ROW - 4;
            grid += &format!(r#"<text x="{}" y="{y}" class="end">byte {start}</text>"#, LEFT - 6);
            grid.extend(
                (start..start + LINE).step_by(unit).map(|at| self.rectangle(at, unit, "grid")),
            );
        }
        let size = [LEFT + LINE / BANK * WORD + 1, TOP + self.0.len() * ROW + 1];
        svg(size, "The bytes that each lane of a warp asks for", &(grid + shapes))
    }
}

/// The lanes that want each address, among these.
fn by_address(
    request: &Request,
    lanes: impl Iterator<Item = usize>,
) -> BTreeMap<usize, Vec<usize>> {
    let mut wanted = BTreeMap::<_, Vec<_>>::new();
    for (lane, address) in lanes.filter_map(|lane| Some((lane, request.addresses[lane]?))) {
        wanted.entry(address).or_default().push(lane);
    }
    wanted
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Requests to global memory, with a step for each.
pub fn requests(requests: &[Request]) -> String {
    let (lines, mut shapes, mut captions) = (Lines::of(requests), String::new(), Vec::new());
    for (step, request) in requests.iter().enumerate() {
        let wanted = by_address(request, 0..request.addresses.len());
        let sectors = BTreeSet::from_iter(wanted.keys().map(|address| address / SECTOR * SECTOR));
        shapes += &format!("<g {}>", during("only", &[step]));
        shapes.extend(sectors.iter().map(|&start| lines.rectangle(start, SECTOR, "cell moved b")));
        shapes.extend(
            wanted.iter().map(|(&address, lanes)| lines.wanted(address, request.width, lanes)),
        );
        shapes += "</g>";
        let (sectors, lines) =
            (counted(request.sectors, "sector"), counted(request.wavefronts, "line"));
        let (number, needed) = (step + 1, request.sectors_needed);
        captions.push(format!("Request {number} of warp 0 moves {sectors} in {lines}. What it wants would fit in {needed}."));
    }
    steps::figure(&lines.draw("sector", SECTOR, &shapes), &captions)
}

/// A request to shared memory: first as a whole, and then with a step for each wavefront.
pub fn wavefronts(request: &Request) -> Result<String> {
    let (lines, width) = (Lines::of(std::slice::from_ref(request)), request.width);
    let (mut shapes, mut served) = (String::new(), Vec::<Vec<usize>>::new());
    // A wide access is served for a part of the warp at a time.
    let lanes_at_once = LINE / width.max(BANK);
    for first_lane in (0..request.addresses.len()).step_by(lanes_at_once) {
        let (earlier, mut queues) = (served.len(), BTreeMap::<usize, usize>::new());
        for (address, lanes) in by_address(request, first_lane..first_lane + lanes_at_once) {
            let queue = queues.entry(address % LINE).or_default();
            let wavefront = earlier + std::mem::replace(queue, *queue + 1);
            served.resize(served.len().max(wavefront + 1), Vec::new());
            served[wavefront].extend(&lanes);
            let cell = lines.wanted(address, width, &lanes);
            shapes += &format!("<g {}>{cell}</g>", during("lit", &[0, wavefront + 1]));
        }
    }
    ensure!(
        served.len() == request.wavefronts,
        "this request is served in a way that can't be drawn"
    );
    let mut captions =
        vec![format!("Warp 0's request takes {}.", counted(served.len(), "wavefront"))];
    captions.extend((1..).zip(&served).map(|(number, lanes)| {
        format!("Wavefront {number} serves {}.", counted(lanes.len(), "lane"))
    }));
    Ok(steps::figure(&lines.draw("bank", BANK, &shapes), &captions))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wavefronts_must_be_the_simulators() {
        let request = |wavefronts| {
            let addresses = Vec::from_iter((0..32).map(|lane| Some(8 * lane)));
            Request { width: 4, addresses, sectors: 0, sectors_needed: 0, wavefronts }
        };
        assert!(
            wavefronts(&request(2)).is_ok_and(|html| html.contains("Wavefront 2 serves 16 lanes"))
        );
        assert!(wavefronts(&request(1)).is_err());
    }
}
