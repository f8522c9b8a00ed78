"""Pinning crates, and the Rust that compiles them."""
