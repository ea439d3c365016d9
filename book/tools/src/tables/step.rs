//! Where a decoding step's time goes, from the times of its kernels alone.

use anyhow::Result;

use super::results::Results;
use super::{table, time};

/// Of the `model` suite's model.
const LAYERS: f64 = 32.0;

pub fn budget(results: &Results) -> Result<String> {
    let parts = [
        ("Gate and up", 2.0, "matmul", "q4_0 m=1 n=14336 k=4096"),
        ("Down", 1.0, "matmul", "q4_0 m=1 n=4096 k=14336"),
        ("Q, and attention's output", 2.0, "matmul", "q4_0 m=1 n=4096 k=4096"),
        ("Attention, on 512 keys", 1.0, "attention", "decode s=512"),
    ];
    let bandwidth = results.bandwidth()?;
    let row = |name: &str, each: String, taken: f64, reading: f64| {
        Ok(vec![
            name.to_owned(),
            each,
            format!("{taken:.0}"),
            format!("{reading:.0}"),
            format!("{:.0}", taken - reading),
        ])
    };
    let whole = results.get("model", "tg128", "qgemm")?;
    let whole = (whole.microseconds, whole.microseconds * whole.gb_per_s() / bandwidth);
    let (mut rows, mut rest) = (Vec::new(), whole);
    for (name, in_a_layer, suite, case) in parts {
        let (alone, calls) = (results.get(suite, case, "qgemm")?, in_a_layer * LAYERS);
        let taken = calls * alone.microseconds;
        let reading = taken * alone.gb_per_s() / bandwidth;
        rest = (rest.0 - taken, rest.1 - reading);
        rows.push(row(name, format!("{calls} × {}", time(alone.microseconds)), taken, reading));
    }
    rows.push(row("The rest", String::new(), rest.0, rest.1));
    rows.push(row("**The whole step**", String::new(), whole.0, whole.1));
    table(
        "Microseconds | Calls, and the time of each | In a step | Its bytes would take | Lost",
        rows,
    )
}
