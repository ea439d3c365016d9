//! Complaints about the command line.

use crate::support::Folder;

#[test]
fn arguments_are_quoted_without_their_escape_codes() {
    let folder = Folder::new();
    for before in ["", "--device", "op", "inspect m.gguf", "quantize w.npy -o w.gguf --type"] {
        let mut command = folder.qgemm(before);
        // As on a terminal, where clap leaves all escape codes in.
        command.env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR");
        let output = command.arg("a\x1b[2J\r").output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2), "{stderr:?}");
        assert!(stderr.contains(r"a\u{1b}[2J\r") && !stderr.contains("\x1b[2J"), "{stderr:?}");
    }
}
