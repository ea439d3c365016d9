//! Writes `include/qgemm.h`, and checks that the committed one is up to date.

use std::path::Path;
use std::{env, fs};

use host::DType;

use crate::types::Type;

#[test]
fn the_header_is_up_to_date() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs"));
    let (path, mut header) = (root.join("include/qgemm.h"), Vec::new());
    builder.generate().unwrap().write(&mut header);
    if env::var_os("QGEMM_WRITE_HEADER").is_some() {
        fs::write(&path, &header).unwrap();
    }
    let is_current = fs::read(&path).is_ok_and(|text| text == header);
    assert!(is_current, "run `QGEMM_WRITE_HEADER=1 cargo test -p qgemm-c`");
}

#[test]
fn types_have_ggmls_ids() {
    macro_rules! check {
        ($($name:ident)*) => { $(assert_eq!(Type::$name, Type(DType::$name as i32));)* };
    }
    check!(F32 F16 BF16 I32 I64 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q8_1 Q3_K Q4_K Q5_K Q6_K IQ2_S IQ4_NL MXFP4 F8_E4M3);
    check!(Q2_K IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ3_XXS IQ3_S IQ4_XS TQ1_0 TQ2_0 NVFP4 Q1_0 Q2_0);
}
