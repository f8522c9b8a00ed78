# AITER's sources and ready-made assembly kernels. The rest compiles at first use.
FROM base
ARG GPU_ARCH JOBS VERSION
# Without AITER_USE_SYSTEM_TRITON, setup.py downloads a Triton of its own over the base's.
ENV GPU_ARCHS=$GPU_ARCH PREBUILD_KERNELS=0 AITER_USE_SYSTEM_TRITON=1 \
    MAX_JOBS=$JOBS SETUPTOOLS_SCM_PRETEND_VERSION=$VERSION
COPY --from=src . /src
WORKDIR /src
# The wheel takes all of 3rdparty, where each submodule has a .git of its own.
RUN rm -rf 3rdparty/*/.git
RUN python3 -m pip wheel --verbose --no-index --no-deps --no-build-isolation --no-cache-dir --wheel-dir /wheels .
