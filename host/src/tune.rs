pub fn knob(name: &str, default: u32) -> u32 {
    std::env::var(format!("QX_{name}")).map_or(default, |text| text.parse().unwrap())
}
