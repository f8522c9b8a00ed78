FROM base
ARG JOBS
COPY --from=src . /src
RUN <<'END'
set -eu
cmake -S /src -B /build -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=/usr/local -DBUILD_SHARED_LIBS=ON
cmake --build /build --parallel "$JOBS"
DESTDIR=/rootfs cmake --install /build
END
