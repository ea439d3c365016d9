//! The form in which `simt` stores PTX, which its builder writes and its kernel handles read.
//!
//! A kernel is compiled once, whatever the number of tiers. The few instructions that differ between
//! tiers stand between the lines `#if TIER`, `#else` and `#endif`, where `#if sm_80` means "on `sm_80`
//! and every newer tier". [`for_tier`] makes ordinary PTX of such a module.

use std::io::{self, Read, Write};

use lzma_rust2::{Lzma2Options, Lzma2Reader, Lzma2Writer};

/// Each tier's name, oldest first, with the lowest version of PTX that has its instructions: old drivers
/// refuse newer ones.
pub const TIERS: [(&str, &str); 3] = [("sm_75", "6.5"), ("sm_80", "7.0"), ("sm_90a", "8.3")];

/// What starts a kernel's definition.
pub const ENTRY: &str = ".visible .entry ";

/// The instances of a kernel differ little, and the window must span a few of them to profit from that.
const WINDOW_BYTES: u32 = 4 << 20;

/// `module`, as programs and packages hold it.
pub fn compress(module: &str) -> io::Result<Vec<u8>> {
    // Preset 3 takes nearly four times as long, to save a twentieth.
    let mut options = Lzma2Options::with_preset(1);
    options.lzma_options.dict_size = WINDOW_BYTES;
    let mut writer = Lzma2Writer::new(Vec::new(), options);
    writer.write_all(module.as_bytes())?;
    writer.finish()
}

/// Undoes [`compress`].
pub fn decompress(bytes: &[u8]) -> io::Result<String> {
    let mut module = String::new();
    Lzma2Reader::new(bytes, WINDOW_BYTES, None).read_to_string(&mut module)?;
    Ok(module)
}

/// The PTX that `module` stands for on the tier with this index in [`TIERS`].
pub fn for_tier(module: &str, tier: usize) -> String {
    let (name, version) = TIERS[tier];
    let mut ptx = format!(".version {version}\n.target {name}\n");
    // Whether each `#if` that is still open, or its `#else`, applies.
    let mut open = Vec::new();
    for line in module.lines() {
        if let Some(lowest) = line.strip_prefix("#if ") {
            open.push(TIERS[..=tier].iter().any(|&(name, _)| name == lowest));
        } else if let ("#else", Some(applies)) = (line, open.last_mut()) {
            *applies = !*applies;
        } else if line == "#endif" {
            open.pop();
        } else if !open.contains(&false) {
            ptx.extend([line, "\n"]);
        }
    }
    ptx
}

/// `module` without any kernel but `wanted`, so that a driver need not compile them all.
pub fn keep_entry(module: &str, wanted: &str) -> Option<String> {
    // Only the brace that closes a function stands at the start of a line.
    const END: &str = "\n}\n";
    let mut pieces = module.split(ENTRY);
    let mut kept = pieces.next()?.to_owned();
    let mut found = false;
    for piece in pieces {
        if piece.split_once('(')?.0 == wanted {
            found = true;
            kept.extend([ENTRY, piece]);
        } else {
            kept.push_str(piece.split_once(END)?.1);
        }
    }
    found.then_some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_entries_go_and_shared_declarations_stay() {
        let [add, add_one] =
            ["add", "add_one"].map(|name| format!(".visible .entry {name}()\n{{\n\tret;\n}}\n"));
        let helper = ".func helper()\n{\n\tret;\n}\n";
        let module = format!(".address_size 64\n{add_one}{helper}{add}");
        assert_eq!(keep_entry(&module, "add").unwrap(), format!(".address_size 64\n{helper}{add}"));
        assert_eq!(
            keep_entry(&module, "add_one").unwrap(),
            format!(".address_size 64\n{add_one}{helper}")
        );
        assert_eq!(keep_entry(&module, "ad"), None);
    }

    #[test]
    fn each_tier_gets_its_own_lines() {
        let module = "all\n#if sm_80\n#if sm_90a\nhopper\n#else\nampere\n#endif\n#else\nturing\n#endif\nend\n";
        assert_eq!(for_tier(module, 0), ".version 6.5\n.target sm_75\nall\nturing\nend\n");
        assert_eq!(for_tier(module, 1), ".version 7.0\n.target sm_80\nall\nampere\nend\n");
        assert_eq!(for_tier(module, 2), ".version 8.3\n.target sm_90a\nall\nhopper\nend\n");
    }

    #[test]
    fn compression_loses_nothing() {
        let module = String::from_iter((0..5000).map(|i| format!("\tadd.s32 %r{i}, %r1, 1;\n")));
        let bytes = compress(&module).unwrap();
        assert!(bytes.len() < module.len() / 10);
        assert_eq!(decompress(&bytes).unwrap(), module);
    }
}
