//! Telling the user what runs on the CPU, since llama.cpp only gets slower.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::{Mutex, PoisonError};

/// What ggml has offered and the backend has declined, such as `POOL_2D`.
#[derive(Default)]
pub struct Declined(Mutex<Names>);

#[derive(Default)]
struct Names {
    all: BTreeSet<String>,
    untold: Vec<String>,
}

impl Declined {
    pub fn note(&self, name: String) {
        let mut names = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if names.all.insert(name.clone()) {
            names.untold.push(name);
        }
    }

    /// One notice of all that no earlier one has named. By the time that a graph runs, llama.cpp has offered all of a model's ops.
    pub fn notice(&self) -> Option<String> {
        let untold = take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner).untold);
        (!untold.is_empty()).then(|| {
            format!(
                "qgemm: the CPU has to run {}, with any weights that those read. Each one makes the GPU wait for a copy there \
                 and back, so expect the model to be several times slower.",
                untold.join(", ")
            )
        })
    }
}

#[test]
fn each_name_is_told_once() {
    let declined = Declined::default();
    ["POOL_2D", "IM2COL", "POOL_2D"].into_iter().for_each(|name| declined.note(name.into()));
    assert!(declined.notice().is_some_and(|notice| notice.contains("run POOL_2D, IM2COL, with")));
    declined.note("IM2COL".into());
    assert_eq!(declined.notice(), None);
}
