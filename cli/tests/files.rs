//! Pipes, links and other paths that are not a plain new file.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{Folder, Run, assert_has_row};

const NORM: &str = "op rms-norm x.npy --residual x.npy";

fn inputs() -> Folder {
    let folder = Folder::new();
    folder.write_npy("x.npy", &[2, 512], &[1.5; 1024]);
    folder
}

#[test]
fn commands_chain_through_standard_streams_and_report_beside_them() {
    let folder = inputs();
    let script =
        r#"cat x.npy | "$0" op scale - --factor 2 -o - | "$0" op add - x.npy -o - > y.npy"#;
    assert_has_row(&folder.shell(script).exits_with(0).1, "wrote -: float32 [2, 512]");
    assert_eq!(folder.read_npy("y.npy").1, [4.5; 1024]);
    assert_eq!(
        fs::read(folder.path("y.npy")).unwrap().len(),
        fs::read(folder.path("x.npy")).unwrap().len()
    );
    assert!(!folder.path("-").exists());
}

#[test]
fn named_pipes_are_read_and_written() {
    let folder = inputs();
    let script = r#"mkfifo in out
        cat x.npy > in & cat out > piped.gguf &
        "$0" quantize in --name x --type q8_0 -o out || { : <> in; : <> out; exit 1; }
        wait && test -p out && "$0" quantize x.npy --type q8_0 -o plain.gguf"#;
    folder.shell(script).text();
    let [piped, plain] =
        ["piped.gguf", "plain.gguf"].map(|file| fs::read(folder.path(file)).unwrap());
    assert_eq!(piped, plain);
    folder.shell(r#""$0" quantize - --type q8_0 -o w.gguf < x.npy"#).is_refused(&["--name"]);
}

#[test]
fn an_input_is_recognised_behind_a_redirection() {
    let folder = inputs();
    for script in [r#""$0" op copy - -o x.npy < x.npy"#, r#""$0" op copy x.npy -o - >> x.npy"#] {
        folder.shell(script).is_refused(&["is an input"]);
    }
}

#[test]
fn a_dangling_link_is_written_through() {
    let folder = inputs();
    symlink("target.npy", folder.path("link.npy")).unwrap();
    folder.simulated("op copy x.npy -o link.npy").text();
    assert!(folder.path("link.npy").is_symlink());
    assert_eq!(folder.read_npy("target.npy").1, [1.5; 1024]);
}

#[test]
fn two_results_cannot_share_a_file() {
    let folder = inputs();
    fs::create_dir(folder.path("d")).unwrap();
    for outputs in ["--sum d/../y.npy -o y.npy", "--sum - -o -"] {
        folder.simulated(&format!("{NORM} {outputs}")).is_refused(&["both results"]);
    }
}

#[test]
fn a_limit_on_file_size_is_an_error_that_changes_neither_output() {
    let folder = inputs();
    // The sum takes 4 kB and the result 64, with the limit between them in either unit of `ulimit`.
    folder.write_npy("gains.npy", &[16, 1, 1], &[1.0; 16]);
    folder.write("sum.npy", "old");
    folder.write("y.npy", "old");
    let script = format!(r#"ulimit -f 20; "$0" {NORM} --gain gains.npy --sum sum.npy -o y.npy"#);
    folder.shell(&script).is_refused(&["can't write y.npy", "too large"]);
}
