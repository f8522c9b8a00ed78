# UCX with ROCm memory, in /usr/local/ucx.
FROM base
ARG JOBS
COPY --from=src . /src
WORKDIR /src
RUN <<'END'
set -eu
# Only a checkout has the script; a release's tarball does not.
if [ -e autogen.sh ]; then ./autogen.sh; else autoreconf --force --install; fi
./configure --prefix=/usr/local/ucx --with-rocm="${ROCM_PATH:-/opt/rocm}" --with-verbs --enable-mt \
    --disable-assertions --without-go --without-java
make -j "$JOBS"
make install DESTDIR=/rootfs
# configure only warns when it cannot use ROCm.
ls /rootfs/usr/local/ucx/lib/ucx/libuct_rocm.so
END
