# Builds any Python project that has no Dockerfile of its own. The next line asks for the whole source, and for the tools
# that its back end needs, which are then in `base` beside its build requirements.
# imagebuilder: generic
FROM base
ARG GPU_ARCH JOBS SUBDIR VERSION
ENV MAX_JOBS=$JOBS CMAKE_BUILD_PARALLEL_LEVEL=$JOBS MAKEFLAGS=-j$JOBS CARGO_BUILD_JOBS=$JOBS
ENV CARGO_HOME=/inputs/.cargo
# CMake 4 refuses the many projects that name a minimum below 3.5.
ENV CMAKE_POLICY_VERSION_MINIMUM=3.5
COPY --from=src . /src
WORKDIR /src/$SUBDIR
RUN --mount=from=inputs,target=/inputs,rw <<'END'
set -eu
# The source has no history, so tools that read the version from tags are told it.
if [ -n "$VERSION" ]; then export SETUPTOOLS_SCM_PRETEND_VERSION="$VERSION" PDM_BUILD_SCM_VERSION="$VERSION"; fi
# torch would ask the GPU, and a build has none.
case $GPU_ARCH in
gfx*) export PYTORCH_ROCM_ARCH="$GPU_ARCH" ;;
sm_*) export TORCH_CUDA_ARCH_LIST="${TORCH_CUDA_ARCH_LIST:-$(echo "${GPU_ARCH#sm_}" | sed 's/[0-9]$/.&/')}" ;;
esac
# ninja reads no variable for its number of jobs.
if grep -qs '^ *build-backend.*mesonpy' pyproject.toml; then set -- "--config-settings=compile-args=-j$JOBS"; fi
python3 -m pip wheel --verbose --no-index --no-deps --no-build-isolation --no-cache-dir --wheel-dir /wheels "$@" .
END
