//! `qgemm new`. Building what it writes takes minutes, and is left to `.ci/package`.

use std::fs;
use std::path::Path;

use crate::support::{Folder, Run};

#[test]
fn a_project_has_its_name_and_the_crates_of_this_checkout() {
    let folder = Folder::new();
    let report = folder.qgemm("new my-kernels2").json(0);
    let read = |file: &str| fs::read_to_string(folder.path("my-kernels2").join(file)).unwrap();
    for file in report["files"].as_array().unwrap() {
        let text = read(file.as_str().unwrap());
        assert!(["{name}", "{version}", "{patch}"].iter().all(|gap| !text.contains(gap)), "{text}");
    }
    let launch = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("host/launch");
    assert!(read("Cargo.toml").contains(&format!("qgemm-launch = {{ path = {launch:?} }}")));
    assert!(read("kernels/Cargo.toml").contains(r#"name = "my-kernels2-kernels""#));
}

#[test]
fn bad_names_and_places_are_refused() {
    let folder = Folder::new();
    folder.write("taken", "mine");
    folder.qgemm("new taken").is_refused(&["can't create taken", "exists"]);
    folder.qgemm("new nowhere/demo").is_refused(&["can't create nowhere/demo"]);
    folder.qgemm("new 2fast").is_refused(&["starts with a letter"]);
    folder.qgemm("new a\"b").is_refused(&["only letters"]);
    folder.qgemm("new ..").is_refused(&["starts with a letter"]);
    folder.qgemm("new build").is_refused(&["doesn't allow"]);
}
