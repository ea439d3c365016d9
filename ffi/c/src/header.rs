//! Writes `include/qgemm.h` from the declarations, and checks that the committed one is up to date.

use std::ffi::c_void;
use std::path::Path;
use std::{env, fs};

use crate::{blocks, operators, types};

/// A type that C has too.
pub trait InC {
    /// Its declaration without a name. Any `[…]` goes behind the name.
    const NAME: &str;
}

macro_rules! in_c {
    ($($type:ty => $name:literal,)*) => {
        $(impl InC for $type { const NAME: &str = $name; })*
    };
}

in_c! {
    bool => "bool",
    i32 => "int",
    u32 => "uint32_t",
    i64 => "int64_t",
    f32 => "float",
    [i64; 4] => "int64_t[4]",
    [usize; 4] => "size_t[4]",
    *const f32 => "const float *",
    *mut f32 => "float *",
    *const c_void => "const void *",
    *mut c_void => "void *",
}

type Lines = &'static [&'static str];

/// Functions that differ only in name. Each parameter is a type and a name.
pub struct Functions {
    pub doc: Lines,
    pub names: Lines,
    pub parameters: &'static [(&'static str, &'static str)],
}

/// Each field is a type, a name and a comment.
pub struct Struct {
    pub doc: Lines,
    pub name: &'static str,
    pub fields: &'static [(&'static str, &'static str, &'static str)],
}

/// Each value is a name, a number and a comment.
pub struct Enumeration {
    pub doc: Lines,
    pub name: &'static str,
    pub values: &'static [(&'static str, i32, &'static str)],
}

const OPENING: &str = r#"// qgemm: the operators of LLM inference, on raw ggml blocks in your own GPU memory.
//
// A call checks its arguments, puts its work on your stream, and returns without waiting. The stream and all
// data must belong to the calling thread's current CUDA context. Any thread may call. With QGEMM_DEVICE=sim
// or cpu, data is in host memory instead, the stream is ignored, and a call returns when it is done.
//
// Floats are F32, F16 or BF16 in any mix. An output may be the very same tensor as an input of its shape,
// except in matmul (where it may be the gate or the residual) and in attention.
//
// Generated from ffi/c/src by `QGEMM_WRITE_HEADER=1 cargo test -p qgemm-c`.

#ifndef QGEMM_H
#define QGEMM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// A cudaStream_t or a CUstream. NULL is the legacy default stream.
typedef struct CUstream_st *qgemm_stream;
"#;

const CLOSING: &str = r#"
// Why this thread's latest failed call failed. The text lasts until its next failure.
const char *qgemm_last_error(void);

// Waits for a stream, and frees the kernels and the scratch memory that are kept for it. Call it before
// you destroy the stream or its context, and after the last launch of any graph that you captured from it.
qgemm_status qgemm_release(qgemm_stream stream);

#ifdef __cplusplus
}
#endif

#endif
"#;

fn header() -> String {
    let enumerations = types::ENUMERATIONS.iter().map(Enumeration::in_c);
    let structs = types::STRUCTS.iter().map(Struct::in_c);
    let functions = blocks::DECLARED.iter().chain(operators::DECLARED).map(Functions::in_c);
    [OPENING.into()]
        .into_iter()
        .chain(enumerations)
        .chain(structs)
        .chain(functions)
        .collect::<String>()
        + CLOSING
}

impl Enumeration {
    fn in_c(&self) -> String {
        let prefix = self.name.to_uppercase();
        let value = |(name, number, doc): &_| member(format!("{prefix}_{name} = {number},"), doc);
        let values: String = self.values.iter().map(value).collect();
        format!("{}typedef int {};\nenum {{\n{values}}};\n", comment(self.doc), self.name)
    }
}

impl Struct {
    fn in_c(&self) -> String {
        let field = |(kind, name, doc): &_| member(format!("{};", declaration(kind, name)), doc);
        let fields: String = self.fields.iter().map(field).collect();
        format!("{}typedef struct {1} {{\n{fields}}} {1};\n", comment(self.doc), self.name)
    }
}

impl Functions {
    fn in_c(&self) -> String {
        const WIDTH: usize = 120;
        let function = |name| {
            let mut lines = vec![format!("qgemm_status {name}(")];
            let indent = " ".repeat(lines[0].len());
            let parameters =
                self.parameters.iter().map(|(kind, name)| declaration(kind, name) + ", ");
            for parameter in parameters.chain(["qgemm_stream stream);".into()]) {
                match lines.last_mut().filter(|line| line.len() + parameter.len() <= WIDTH) {
                    Some(line) => *line += &parameter,
                    None => lines.push(indent.clone() + &parameter),
                }
            }
            lines.iter().map(|line| line.trim_end().to_owned() + "\n").collect::<String>()
        };
        comment(self.doc) + &self.names.iter().map(function).collect::<String>()
    }
}

fn comment(lines: Lines) -> String {
    lines.iter().fold("\n".into(), |text: String, line| text + "//" + line + "\n")
}

fn member(code: String, doc: &&str) -> String {
    if doc.is_empty() { format!("    {code}\n") } else { format!("    {code} //{doc}\n") }
}

fn declaration(kind: &&str, name: &&str) -> String {
    let (kind, extent) = kind.split_at(kind.find('[').unwrap_or(kind.len()));
    let space = if kind.ends_with('*') { "" } else { " " };
    format!("{kind}{space}{}{extent}", name.trim_start_matches("r#"))
}

#[test]
fn the_header_is_up_to_date() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("include/qgemm.h");
    if env::var_os("QGEMM_WRITE_HEADER").is_some() {
        fs::write(&path, header()).unwrap();
    }
    let is_current = fs::read_to_string(&path).is_ok_and(|text| text == header());
    assert!(is_current, "run `QGEMM_WRITE_HEADER=1 cargo test -p qgemm-c`");
}
