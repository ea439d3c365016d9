//! Figures that are drawn from the simulator's trace of a kernel.
//!
//! ```text
//! scale-chunks --shape 1x2048      the arguments of `qgemm profile`
//! global load, line 2              an operation; and which of the lines that have it, unless all count
//! requests 4                       the view
//! ```
//!
//! | View | Shows |
//! |---|---|
//! | `requests COUNT` | The first requests of warp 0, one at a time. |
//! | `wavefronts` | Its first request to shared memory, a wavefront at a time. |
//! | `owners ROWSxCOLUMNS BYTES PITCH` | Which thread touches each value of a matrix's corner. `PITCH` is the values of a whole row. |
//!
//! What the figures need of the traces is kept in [`FILE`], so that the book builds without the kernels.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{memory, owners};
use crate::{commands, markdown};

const FILE: &str = "book/traces.json";
const UPDATE: &str = "run `cargo run -p qgemm-book -- traces`";

/// One request of a warp, as `qgemm profile --trace --json` lists it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub width: usize,
    /// As kept, they count from the first line of memory that the figure's requests touch.
    pub addresses: Vec<Option<usize>>,
    pub sectors: usize,
    pub sectors_needed: usize,
    pub wavefronts: usize,
}

#[derive(Deserialize)]
struct Traced {
    warp: usize,
    file: String,
    line: u32,
    operation: String,
    #[serde(flatten)]
    request: Request,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Picture {
    Requests(Vec<Request>),
    Wavefronts(Request),
    /// The first thread that touches each value, row by row.
    Owners(Vec<Vec<Option<usize>>>),
}

fn key(block: &str) -> String {
    Vec::from_iter(block.trim().lines()).join("; ")
}

pub fn render(block: &str) -> Result<String> {
    let mut pictures: BTreeMap<String, Picture> =
        serde_json::from_str(&markdown::read(Path::new(FILE))?).context(FILE)?;
    match pictures
        .remove(&key(block))
        .with_context(|| format!("{FILE} lacks a figure: {UPDATE}"))?
    {
        Picture::Requests(requests) => Ok(memory::requests(&requests)),
        Picture::Wavefronts(request) => memory::wavefronts(&request),
        Picture::Owners(threads) => Ok(owners::draw(&threads)),
    }
}

/// Runs the kernel of each figure and rewrites [`FILE`], or with `only_check` fails if that would change it.
pub fn update(only_check: bool) -> Result<()> {
    let mut entries = BTreeMap::new();
    for page in markdown::chapters()? {
        for (_, block) in markdown::blocks(&markdown::read(&page)?, "trace") {
            let picture =
                picture(block).with_context(|| format!("{}: {}", page.display(), key(block)))?;
            entries.insert(serde_json::to_string(&key(block))?, serde_json::to_string(&picture)?);
        }
    }
    let lines = Vec::from_iter(entries.iter().map(|(key, picture)| format!("{key}: {picture}")));
    let text = format!("{{\n{}\n}}\n", lines.join(",\n"));
    if only_check {
        ensure!(markdown::read(Path::new(FILE))? == text, "{FILE} is out of date: {UPDATE}");
        return Ok(());
    }
    fs::write(FILE, text).with_context(|| format!("can't write {FILE}"))
}

fn picture(block: &str) -> Result<Picture> {
    let [arguments, selection, view] = Vec::from_iter(block.trim().lines())[..] else {
        bail!("a trace has three lines: the kernel, the operation and the view");
    };
    let mut shell =
        commands::shell(&format!("cargo run --quiet -- profile {arguments} --trace --json"));
    let output = shell.output().context("can't run bash")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut profile: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let trace = serde_json::from_value(profile["launches"][0]["trace"].take())?;
    view_of(select(trace, selection)?, view)
}

/// The requests that `selection` names, with their addresses counted from the first line that they touch.
fn select(mut trace: Vec<Traced>, selection: &str) -> Result<Vec<Traced>> {
    let (operation, line) = selection.split_once(", line ").unzip();
    trace.retain(|traced| traced.operation == operation.unwrap_or(selection));
    if let Some(number) = line.map(str::parse::<usize>).transpose()? {
        let mut lines =
            Vec::from_iter(trace.iter().map(|traced| (traced.file.clone(), traced.line)));
        lines.sort();
        lines.dedup();
        let (file, line) = lines.get(number.wrapping_sub(1)).context("there is no such line")?;
        trace.retain(|traced| (&traced.file, traced.line) == (file, *line));
    }
    let addresses = trace.iter().flat_map(|traced| traced.request.addresses.iter().flatten());
    let first = addresses.min().context("no request matches")? / memory::LINE * memory::LINE;
    let addresses =
        trace.iter_mut().flat_map(|traced| traced.request.addresses.iter_mut().flatten());
    addresses.for_each(|address| *address -= first);
    Ok(trace)
}

fn view_of(trace: Vec<Traced>, view: &str) -> Result<Picture> {
    let mut words = view.split([' ', 'x']);
    let name = words.next().unwrap_or_default();
    let numbers = words.map(str::parse).collect::<Result<Vec<usize>, _>>()?;
    let mut of_warp_0 =
        trace.iter().filter(|traced| traced.warp == 0).map(|traced| traced.request.clone());
    Ok(match (name, &numbers[..]) {
        ("requests", &[count]) => Picture::Requests(of_warp_0.take(count).collect()),
        ("wavefronts", []) => {
            Picture::Wavefronts(of_warp_0.next().context("warp 0 has no request")?)
        }
        ("owners", &[rows, columns, bytes, pitch]) => {
            let mut threads = vec![vec![None; columns]; rows];
            for Traced { warp, request, .. } in &trace {
                for (lane, address) in request.addresses.iter().enumerate() {
                    let values = address
                        .iter()
                        .flat_map(|address| address / bytes..(address + request.width) / bytes);
                    for value in
                        values.filter(|value| value / pitch < rows && value % pitch < columns)
                    {
                        threads[value / pitch][value % pitch].get_or_insert(32 * warp + lane);
                    }
                }
            }
            Picture::Owners(threads)
        }
        _ => bail!("there is no such view"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(warp: usize, line: u32, addresses: [usize; 2]) -> Traced {
        let addresses = addresses.map(Some).to_vec();
        let request = Request { width: 8, addresses, sectors: 1, sectors_needed: 1, wavefronts: 1 };
        Traced { warp, file: "a.rs".into(), line, operation: "global load".into(), request }
    }

    #[test]
    fn owners_come_from_the_chosen_line() -> Result<()> {
        let trace = || vec![load(0, 9, [1024, 1040]), load(0, 5, [0, 8]), load(1, 9, [1032, 4096])];
        let Picture::Owners(threads) =
            view_of(select(trace(), "global load, line 2")?, "owners 2x3 4 4")?
        else {
            bail!("it is another view");
        };
        assert_eq!(threads, [[Some(0), Some(0), Some(32)], [Some(1), Some(1), None]]);
        assert!(
            select(trace(), "global load, line 3").is_err() && select(trace(), "barrier").is_err()
        );
        Ok(())
    }
}
