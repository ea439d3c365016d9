//! What a kernel's header says that Rust has no syntax for.
//!
//! `#[kernel]` leaves the lowest tier and the launch bounds as a comment in the kernel's body. This moves
//! them to the header, where `ptxas` budgets registers by them, and declares the parameter that holds
//! the descriptors of tensor maps.

use simt_module::{ENTRY, TIERS};

use crate::Result;

/// It is followed by the lowest tier's index, the most threads, and the fewest blocks on each tier.
const MARKER: &str = "// launch bounds:";

/// A kernel that uses a tensor map declares this in its body, as a comment too.
const PARAMETER_MARKER: &str = "// last parameter:";

/// Makes a [module](simt_module) of rustc's output, without comments and blank lines, which are much of it.
pub fn complete(assembly: &str) -> Result<String> {
    let mut module = String::with_capacity(assembly.len());
    let mut lines = assembly.lines();
    while let Some(line) = lines.next() {
        if line.starts_with(ENTRY) {
            let header = Vec::from_iter(lines.by_ref().take_while(|&line| line != "{"));
            let body = Vec::from_iter(lines.by_ref().take_while(|&line| line != "}"));
            push_kernel(&mut module, &[&[line], &header[..]].concat(), &body)?;
        } else if !line.starts_with(".version ") && !line.starts_with(".target ") {
            push_code(&mut module, line);
        }
    }
    Ok(module)
}

fn push_kernel(module: &mut String, header: &[&str], body: &[&str]) -> Result<()> {
    let marked = |marker| body.iter().find_map(|line| line.trim_start().strip_prefix(marker));
    let numbers = marked(MARKER).unwrap_or_default().split_whitespace().map(str::parse);
    let numbers: Vec<usize> = numbers.collect::<std::result::Result<_, _>>()?;
    let [lowest_tier, threads, ref blocks @ ..] = numbers[..] else {
        return Err(format!("{} is not a #[kernel]", header[0]).into());
    };

    *module += &format!("#if {}\n", TIERS[lowest_tier].0);
    header.iter().for_each(|line| push_code(module, line));
    if let Some(parameter) = marked(PARAMETER_MARKER) {
        let end = module.rfind("\n)").ok_or("a kernel has a tensor map that is no parameter")?;
        module.insert_str(end, &format!(",\n\t{}", parameter.trim()));
    }
    *module += &format!(".maxntid {threads}\n");
    for (&(tier, _), blocks) in TIERS.iter().zip(blocks).rev() {
        *module += &format!("#if {tier}\n.minnctapersm {blocks}\n#else\n");
    }
    *module += &"#endif\n".repeat(TIERS.len());
    *module += "{\n";
    body.iter().for_each(|line| push_code(module, line));
    *module += "}\n#endif\n";
    Ok(())
}

fn push_code(module: &mut String, line: &str) {
    let code = line.split_once("//").map_or(line, |(code, _)| code).trim_end();
    // LLVM indents the first line of each `asm!`, and not the others.
    match code.trim_start() {
        "" => {}
        condition if condition.starts_with('#') => module.extend([condition, "\n"]),
        _ => module.extend([code, "\n"]),
    }
}

#[cfg(test)]
mod tests {
    use simt_module::for_tier;

    use super::complete;

    fn entry(name: &str, comments: &str) -> String {
        format!(".visible .entry {name}(\n\t.param .u32 n\n)\n{{\n\n{comments}\tret; // done\n}}\n")
    }

    #[test]
    fn bounds_move_to_the_header_of_their_own_entry() {
        let assembly = ".version 6.5\n.target sm_75\n".to_owned()
            + &entry("first", "\t// launch bounds: 0 64 1 2 3\n")
            + &entry("second", "\t// launch bounds: 2 256 1 1 1\n");
        let module = complete(&assembly).unwrap();
        let expected = |name, threads, blocks| {
            format!(
                ".visible .entry {name}(\n\t.param .u32 n\n)\n.maxntid {threads}\n.minnctapersm {blocks}\n{{\n\tret;\n}}\n"
            )
        };
        let (ampere, hopper) = (for_tier(&module, 1), for_tier(&module, 2));
        assert_eq!(ampere, format!(".version 7.0\n.target sm_80\n{}", expected("first", 64, 2)));
        assert!(hopper.ends_with(&(expected("first", 64, 3) + &expected("second", 256, 1))));
    }

    #[test]
    fn a_parameter_is_added_once_however_often_it_is_used() {
        let comments = "\t// launch bounds: 0 64 1 1 1\n".to_owned()
            + &"\t// last parameter: .param .b8 maps[8]\n".repeat(2);
        let ptx = for_tier(&complete(&entry("copy", &comments)).unwrap(), 2);
        assert!(ptx.contains("copy(\n\t.param .u32 n,\n\t.param .b8 maps[8]\n)\n"), "{ptx}");
    }
}
