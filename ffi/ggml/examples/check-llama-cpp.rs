//! Compares a llama.cpp source tree with what qgemm takes for granted, and names each difference.
//!
//!     cargo run --example check-llama-cpp -- PATH/TO/llama.cpp
//!
//! It has the C compiler (`CC`, or else `cc`) work out each number from the tree's own headers.

use std::fmt::Display;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use ggml_qgemm::abi::layout::Api;
use ggml_qgemm::abi::{self, layout};
use qgemm::DType;
use qgemm::blocks::*;

const API_VERSION: &str = "GGML_BACKEND_API_VERSION";
/// What an older release may lack, since its graphs then never have it.
const MAY_BE_ABSENT: [&str; 5] =
    ["GGML_TYPE_", "GGML_PREC_", "mmap_support", "block_q2_0", "QK2_0"];

/// An expression in C, and its value here. Without a value it only has to exist.
struct Fact {
    expression: String,
    ours: Option<i64>,
}

fn fact(expression: impl Display, ours: impl TryInto<i64>) -> Fact {
    Fact { expression: expression.to_string(), ours: ours.try_into().ok() }
}

fn main() -> Result<ExitCode> {
    let tree =
        PathBuf::from(env::args_os().nth(1).context("name the folder of a llama.cpp source tree")?);
    let ggml = tree.join("ggml");
    ensure!(ggml.join("include/ggml.h").exists(), "{} has no ggml/include/ggml.h", tree.display());

    let version = version(&ggml)?;
    let theirs = evaluate(&[fact(API_VERSION, 0)], &ggml)?[0];
    let api = Api::ALL.into_iter().find(|&api| Some(api as i64) == theirs).unwrap_or(Api::ALL[0]);
    let (facts, mut differences) = (facts(api), Vec::new());
    for (Fact { expression, ours }, theirs) in facts.iter().zip(evaluate(&facts, &ggml)?) {
        match (theirs, ours) {
            (None, _) if MAY_BE_ABSENT.iter().any(|name| expression.contains(name)) => {}
            (None, _) => differences.push(format!("{expression} doesn't exist there")),
            (Some(theirs), &Some(ours)) if theirs != ours => {
                differences.push(format!("{expression} is {theirs} there, and {ours} here"));
            }
            _ => {}
        }
    }
    differences.iter().for_each(|difference| println!("{difference}"));
    println!("ggml {version}: {} of {} facts differ", differences.len(), facts.len());
    Ok(if differences.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn facts(api: Api) -> Vec<Fact> {
    let mut facts = Vec::from_iter(
        DType::ALL.iter().map(|dtype| fact(format_args!("GGML_TYPE_{dtype}"), dtype.id())),
    );
    macro_rules! blocks {
        ($($block:ty = $name:ident of $values:ident: $($field:ident)*;)*) => {$(
            let fields = [$((stringify!($field), offset_of!($block, $field))),*];
            facts.extend(of_struct(stringify!($name), size_of::<$block>(), &fields));
            facts.push(fact(stringify!($values), <$block>::VALUES));
        )*};
    }
    blocks! {
        BlockQ4_0 = block_q4_0 of QK4_0: d qs;
        BlockQ4_1 = block_q4_1 of QK4_1: d m qs;
        BlockQ5_0 = block_q5_0 of QK5_0: d qh qs;
        BlockQ5_1 = block_q5_1 of QK5_1: d m qh qs;
        BlockQ8_0 = block_q8_0 of QK8_0: d qs;
        BlockQ8_1 = block_q8_1 of QK8_1: d s qs;
        BlockQ3K = block_q3_K of QK_K: hmask qs scales d;
        BlockQ4K = block_q4_K of QK_K: d dmin scales qs;
        BlockQ5K = block_q5_K of QK_K: d dmin scales qh qs;
        BlockQ6K = block_q6_K of QK_K: ql qh scales d;
        BlockQ2K = block_q2_K of QK_K: scales qs d dmin;
        BlockQ1_0 = block_q1_0 of QK1_0: d qs;
        BlockQ2_0 = block_q2_0 of QK2_0: d qs;
        BlockTQ1_0 = block_tq1_0 of QK_K: qs qh d;
        BlockTQ2_0 = block_tq2_0 of QK_K: qs d;
        BlockIQ1S = block_iq1_s of QK_K: d qs qh;
        BlockIQ1M = block_iq1_m of QK_K: qs qh scales;
        BlockIQ2XXS = block_iq2_xxs of QK_K: d qs;
        BlockIQ2XS = block_iq2_xs of QK_K: d qs scales;
        BlockIQ3XXS = block_iq3_xxs of QK_K: d qs;
        BlockIQ3S = block_iq3_s of QK_K: d qs qh signs scales;
        BlockIQ4XS = block_iq4_xs of QK_K: d scales_h scales_l qs;
        BlockNVFP4 = block_nvfp4 of QK_NVFP4: d qs;
        BlockIQ2S = block_iq2_s of QK_K: d qs qh scales;
        BlockIQ4NL = block_iq4_nl of QK4_NL: d qs;
        BlockMXFP4 = block_mxfp4 of QK_MXFP4: e qs;
    }
    facts.push(fact(API_VERSION, api as i64));
    facts.extend(
        api.structs().iter().flat_map(|found| of_struct(found.name, found.bytes, &found.fields)),
    );
    // This struct ends in padding, so only the size of the one that it is in matters.
    facts.retain(|fact| fact.expression != "sizeof(struct ggml_backend_dev_caps)");
    facts.extend(layout::CONSTANTS.iter().map(|&(name, value)| fact(name, value)));
    facts.extend(abi::op_names().map(|expression| Fact { expression, ours: None }));
    facts
}

fn of_struct(name: &str, bytes: usize, fields: &[(&str, usize)]) -> Vec<Fact> {
    let offset = |&(field, offset): &(&str, usize)| {
        fact(format_args!("offsetof({name}, {})", field.trim_start_matches("r#")), offset)
    };
    [fact(format_args!("sizeof({name})"), bytes)]
        .into_iter()
        .chain(fields.iter().map(offset))
        .collect()
}

fn version(ggml: &Path) -> Result<String> {
    let path = ggml.join("CMakeLists.txt");
    let text =
        fs::read_to_string(&path).with_context(|| format!("can't read {}", path.display()))?;
    let part =
        |name| Some(text.split_once(&format!("set(GGML_VERSION_{name} "))?.1.split_once(')')?.0);
    let parts: Option<Vec<_>> = ["MAJOR", "MINOR", "PATCH"].into_iter().map(part).collect();
    Ok(parts.map_or("unknown".into(), |parts| parts.join(".")))
}

/// Each fact's value in `ggml`, or none if it doesn't compile there.
fn evaluate(facts: &[Fact], ggml: &Path) -> Result<Vec<Option<i64>>> {
    let folder = tempfile::tempdir()?;
    let (source, program) = (folder.path().join("facts.c"), folder.path().join("facts"));
    let compile = |facts: &[Fact]| -> Result<_> {
        let lines = facts
            .iter()
            .map(|fact| format!("printf(\"%lld\\n\", (long long)({}));\n", fact.expression));
        let headers =
            ["stdio.h", "stddef.h", "ggml-impl.h", "ggml-backend-impl.h", "ggml-common.h"];
        let includes = headers.map(|header| format!("#include <{header}>\n")).concat();
        fs::write(
            &source,
            format!("{includes}int main(void) {{\n{}}}\n", lines.collect::<String>()),
        )?;
        let compiler = env::var_os("CC").unwrap_or("cc".into());
        Command::new(&compiler)
            .args(["-O1", "-DGGML_COMMON_DECL_C", "-o"])
            .args([&program, &source])
            .args(
                ["include", "src"].into_iter().flat_map(|folder| ["-I".into(), ggml.join(folder)]),
            )
            .output()
            .with_context(|| format!("can't run the C compiler {}", compiler.display()))
    };
    let bare = compile(&[])?;
    ensure!(
        bare.status.success(),
        "its headers don't compile:\n{}",
        String::from_utf8_lossy(&bare.stderr)
    );

    // Halving finds the few that don't compile, without reading any compiler's messages.
    let (mut values, mut pending) = (Vec::new(), vec![facts]);
    while let Some(facts) = pending.pop() {
        if compile(facts)?.status.success() {
            let printed = String::from_utf8(Command::new(&program).output()?.stdout)?;
            ensure!(
                printed.lines().count() == facts.len(),
                "the program that prints the values failed"
            );
            values.extend(printed.lines().map(|line| line.parse().ok()));
        } else if facts.len() == 1 {
            values.push(None);
        } else {
            let (first, second) = facts.split_at(facts.len() / 2);
            pending.extend([second, first]);
        }
    }
    Ok(values)
}
