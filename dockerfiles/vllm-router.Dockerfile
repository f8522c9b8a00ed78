# The router's program, from the crates of its Cargo.lock and the Rust release that is its input `rust`.
FROM base
ARG JOBS
RUN --mount=from=inputs,target=/inputs <<'END'
set -eu
mkdir /tmp/rust
tar --extract --file /inputs/rust --directory /tmp/rust --strip-components 1
/tmp/rust/install.sh --prefix=/opt/rust --without=rust-docs --disable-ldconfig
rm -r /tmp/rust
END
ENV PATH=/opt/rust/bin:$PATH CARGO_HOME=/opt/cargo
COPY --from=src . /src
WORKDIR /src
RUN --mount=from=inputs,target=/inputs <<'END'
set -eu
# Not --frozen, which stops at a Cargo.lock that is behind its manifest. cargo can still choose only locked crates.
cargo build --release --offline --jobs "$JOBS" --bin vllm-router --config /inputs/.cargo/config.toml
install -D target/release/vllm-router /rootfs/usr/local/bin/vllm-router
/rootfs/usr/local/bin/vllm-router --help > /dev/null
END
