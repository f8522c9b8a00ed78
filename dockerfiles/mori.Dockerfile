# MoRI's host libraries. Its kernels compile at first use, for the MORI_GPU_ARCHS of the image.
FROM base
ARG GPU_ARCH JOBS VERSION
# Every network card's backend stays on: without one of them, expert parallelism across nodes deadlocks.
ENV MORI_GPU_ARCHS=$GPU_ARCH MORI_SKIP_PRECOMPILE=1 BUILD_UMBP=OFF BUILD_UMBP_SPDK=OFF \
    SETUPTOOLS_SCM_PRETEND_VERSION=$VERSION
# Its CMake files name /opt/rocm, which a base with ROCm from wheels lacks. The link stays in this build.
ENV ROCM_PATH=${ROCM_PATH:-/opt/rocm}
ENV CMAKE_PREFIX_PATH=$ROCM_PATH:$ROCM_PATH/lib/rocm_sysdeps${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
RUN [ -e /opt/rocm ] || ln -s "$ROCM_PATH" /opt/rocm
COPY --from=src . /src
WORKDIR /src
# setup.py would start a job for every core, whatever the memory.
RUN sed -i "s/os\.cpu_count()/$JOBS/" setup.py
RUN python3 -m pip wheel --verbose --no-index --no-deps --no-build-isolation --no-cache-dir --wheel-dir /wheels .
