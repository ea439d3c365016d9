use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::{env, fs, thread};

use tempfile::{TempDir, tempdir};

use super::*;

const NO_INPUTS: &[&Path] = &[];

fn folder_with<const N: usize>(names: [&str; N]) -> (TempDir, [PathBuf; N]) {
    let folder = tempdir().unwrap();
    let paths = names.map(|name| folder.path().join(name));
    (folder, paths)
}

fn save(path: &Path, text: &str) {
    Output::new(path, NO_INPUTS).unwrap().write(|out| write!(out, "{text}")).unwrap();
}

fn contents(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

fn entries(folder: &TempDir) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[track_caller]
fn assert_refused(path: &Path, inputs: &[&Path], cause: &str) {
    let message = format!("{:#}", Output::new(path, inputs).unwrap_err());
    assert!(message.starts_with(&cannot_write(path)) && message.contains(cause), "{message}");
}

#[test]
fn the_file_appears_only_when_it_is_whole() {
    let (folder, [path]) = folder_with(["y.npy"]);
    let fill = |out: &mut dyn Write| {
        out.write_all(&[1; 100_000])?;
        assert!(!path.exists());
        out.write_all(&[2])
    };
    Output::new(&path, NO_INPUTS).unwrap().write(fill).unwrap();
    assert_eq!((contents(&path).len(), entries(&folder)), (100_001, 1));
}

#[test]
fn a_failure_of_the_second_output_keeps_both_old_files_and_leaves_nothing_else() {
    let (folder, [first, second]) = folder_with(["sum.npy", "y.npy"]);
    save(&first, "old");
    save(&second, "old");
    let fills: [Fill<'_>; 2] = [
        Box::new(|out| out.write_all(b"new")),
        Box::new(|out| out.write_all(b"new").and(Err(io::Error::other("full")))),
    ];
    let outputs = Output::several(&[&first, &second], NO_INPUTS).unwrap();
    let error = Output::write_all(outputs.into_iter().zip(fills)).unwrap_err();
    assert!(format!("{error:#}").ends_with("y.npy: full"));
    assert_eq!((contents(&first) + &contents(&second), entries(&folder)), ("oldold".into(), 2));
}

#[test]
fn a_rename_that_fails_takes_back_those_before_it() {
    let (folder, paths) = folder_with(["old", "new", &"too long".repeat(100)]);
    save(&paths[0], "old");
    let drafts = paths.iter().map(|path| (path.clone(), Draft::new(path).unwrap()));
    let error = draft::publish(drafts.collect()).unwrap_err();
    assert_eq!(error.to_string(), cannot_write(&paths[2]));
    assert_eq!((contents(&paths[0]), entries(&folder)), ("old".into(), 1));
}

#[test]
fn paths_that_cannot_be_written_are_explained() {
    let (folder, [slash, dot, below, circle]) = folder_with(["new/", "new/.", "new/y", "circle"]);
    for path in [folder.path(), &slash, &dot] {
        assert_refused(path, &[], "is a directory");
    }
    assert_refused(&below, &[], "new doesn't exist");
    symlink(&circle, &circle).unwrap();
    assert_refused(&circle, &[], "symbolic links");
}

#[test]
fn one_file_is_recognised_under_every_name() {
    let (folder, [file, aliases @ ..]) = folder_with(["x", "below/../x", "soft", "hard"]);
    fs::create_dir(folder.path().join("below")).unwrap();
    symlink("x", &aliases[1]).unwrap();
    let assert_same = |alias: &PathBuf| {
        let error = Output::several(&[&file, alias], NO_INPUTS).unwrap_err();
        assert!(error.to_string().starts_with("both results"), "{error}");
    };
    aliases[..2].iter().for_each(assert_same);

    save(&file, "input");
    fs::hard_link(&file, &aliases[2]).unwrap();
    for alias in &aliases {
        assert_same(alias);
        assert_refused(alias, &[&file], "is an input");
    }
}

#[test]
fn links_are_written_through_whether_or_not_their_target_exists() {
    let (folder, [target, inner, outer]) = folder_with(["below/target", "below/inner", "outer"]);
    symlink("below/inner", &outer).unwrap();
    assert_refused(&outer, &[], "below doesn't exist");
    fs::create_dir(folder.path().join("below")).unwrap();
    symlink("target", &inner).unwrap();
    for text in ["first", "second"] {
        save(&outer, text);
        assert!(outer.is_symlink() && inner.is_symlink());
        assert_eq!(contents(&target), text);
    }
}

#[test]
fn a_pipe_is_streamed_to_and_stays_a_pipe() {
    let (_folder, [pipe]) = folder_with(["pipe"]);
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let output = Output::new(&pipe, NO_INPUTS).unwrap();
    let reader = thread::spawn({
        let pipe = pipe.clone();
        move || contents(&pipe)
    });
    output.write(|out| write!(out, "streamed")).unwrap();
    assert_eq!(reader.join().unwrap(), "streamed");
    assert!(pipe.exists() && !pipe.is_file());
}

#[test]
fn nothing_but_a_regular_file_is_replaced() {
    let (folder, [path]) = folder_with(["socket"]);
    let made_earlier = Output::new(&path, NO_INPUTS).unwrap();
    let _listener = UnixListener::bind(&path).unwrap();
    assert_refused(&path, &[], "not a file, a pipe");
    let error = made_earlier.write(|_| Ok(())).unwrap_err();
    assert!(format!("{error:#}").ends_with("has taken its name"), "{error:#}");
    assert!(!path.is_file() && entries(&folder) == 1);
}

#[test]
fn permissions_are_those_that_writing_in_place_would_give() {
    let (_folder, [ours, plain]) = folder_with(["ours", "plain"]);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    save(&ours, "");
    fs::write(&plain, "").unwrap();
    assert_eq!(mode(&ours), mode(&plain));

    fs::set_permissions(&ours, fs::Permissions::from_mode(0o640)).unwrap();
    save(&ours, "again");
    assert_eq!(mode(&ours), 0o640);

    fs::set_permissions(&ours, fs::Permissions::from_mode(0o444)).unwrap();
    assert_refused(&ours, &[], "read-only");
}

/// Runs the calling test again in a process that sends itself `signal` in the middle of a draft.
fn assert_no_trace_after(signal: i32, start: fn(&Path) -> io::Result<Draft>) {
    const TARGET: &str = "QGEMM_TEST_TARGET";
    if let Some(target) = env::var_os(TARGET) {
        let mut draft = start(target.as_ref()).unwrap();
        draft.write_all(b"new").unwrap();
        // SAFETY: this process is there to be stopped.
        unsafe { libc::raise(signal) };
        assert!(draft.write_all(b"more").is_err());
        return;
    }
    let (folder, [target]) = folder_with(["y.npy"]);
    save(&target, "old");
    let mut test = Command::new(env::current_exe().unwrap());
    test.args(["--exact", thread::current().name().unwrap()]).env(TARGET, &target);
    assert_eq!(test.output().unwrap().status.signal(), Some(signal));
    assert_eq!((contents(&target), entries(&folder)), ("old".into(), 1));
}

#[test]
fn a_signal_waits_until_a_draft_with_a_name_is_gone() {
    assert_no_trace_after(libc::SIGTERM, Draft::named);
}

#[cfg(target_os = "linux")]
#[test]
fn even_a_kill_leaves_nothing_of_a_draft_without_a_name() {
    assert_no_trace_after(libc::SIGKILL, Draft::new);
}
