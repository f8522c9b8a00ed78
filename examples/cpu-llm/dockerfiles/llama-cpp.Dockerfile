FROM base AS unpack
WORKDIR /conda
# A .conda file is a zip around a tar.zst. Its programs find their libraries in ../lib, so they run from any folder.
RUN --mount=from=src,target=/src --mount=from=inputs,target=/inputs \
    for package in /src/*.conda /inputs/*.conda; do python3 -m zipfile -e "$package" /zips || exit; done \
    && for files in /zips/pkg-*.tar.zst; do tar --zstd -xf "$files" || exit; done \
    && mkdir -p /rootfs/opt/llama.cpp/bin /rootfs/opt/llama.cpp/lib \
    && mv bin/llama-server /rootfs/opt/llama.cpp/bin \
    && mv lib/libllama*.so.* lib/libggml*.so.* lib/libmtmd.so.* lib/libstdc++.so.6* /rootfs/opt/llama.cpp/lib \
    && for part in rt core intel_lp64 sequential def mc3 avx2 avx512 avx10; do \
        mv "lib/libmkl_$part.so.3" /rootfs/opt/llama.cpp/lib || exit; \
    done \
    && rm -r /zips /conda/*

FROM scratch
COPY --from=unpack /rootfs /rootfs
