//! No header takes memory out of all proportion.

use std::fs;

use qgemm_checkpoint::safetensors::Safetensors;

const ALLOCATED_PER_HEADER_BYTE: usize = 16;
const EMPTY: &str = r#""dtype":"I8","data_offsets":[0,0]"#;

fn members(count: usize, value: &str) -> String {
    (0..count).map(|key| format!("\"{key:x}\":{value}")).collect::<Vec<_>>().join(",")
}

#[test]
fn a_header_takes_a_small_multiple_of_its_size() {
    let (folder, zeros) = (tempfile::tempdir().unwrap(), |count| vec!["0"; count].join(","));
    // Just past a power of two, a list has doubled its capacity.
    let headers = [
        (members(4097, &format!(r#"{{{EMPTY},"shape":[0]}}"#)), None),
        (members(1025, &format!(r#"{{{EMPTY},"shape":[{}]}}"#, zeros(64))), None),
        (format!(r#""w":{{{EMPTY},"shape":[0],"note":[{}]}}"#, ["[0]"; 50_000].join(",")), None),
        (format!(r#""w":{{{EMPTY},"shape":[{}]}}"#, zeros(100_000)), Some("than 64 dimensions")),
        (format!(r#""__metadata__":{{{}}}"#, members(65_537, r#""""#)), Some("than 65536 members")),
        (format!(r#""w":"{}""#, "\x7f".repeat(100_000)), Some("at line 1 column")),
    ];
    for (header, refusal) in headers {
        let (path, json) = (folder.path().join("m.safetensors"), format!("{{{header}}}"));
        fs::write(&path, [&(json.len() as u64).to_le_bytes(), json.as_bytes()].concat()).unwrap();
        let counts = allocation_counter::measure(|| match refusal {
            Some(phrase) => {
                let message = Safetensors::open(&path).map(drop).unwrap_err().to_string();
                assert!(message.contains(phrase), "{message}");
            }
            None => drop(Safetensors::open(&path).unwrap()),
        });
        let (allocated, size) = (counts.bytes_max as usize, header.len());
        assert!(allocated <= ALLOCATED_PER_HEADER_BYTE * size, "{allocated} bytes for {size}");
    }
}
