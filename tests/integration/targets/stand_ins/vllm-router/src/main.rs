const _OPENSSL: &str = include_str!("/usr/include/libssl-dev.h");

fn main() {
    // Only the stand-in for the locked release sets this, not the cargo of the base.
    println!("Rust {}; connectors: {}", env!("RUST_RELEASE"), connectors::NAMES);
}
