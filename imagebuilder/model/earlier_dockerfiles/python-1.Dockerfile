# Builds any Python project that has no Dockerfile of its own. Its build requirements are already in `base`.
FROM base
ARG JOBS VERSION
ENV MAX_JOBS=$JOBS CMAKE_BUILD_PARALLEL_LEVEL=$JOBS MAKEFLAGS=-j$JOBS CCACHE_DIR=/ccache CCACHE_COMPILERCHECK=content \
    PATH=/usr/lib/ccache:$PATH
COPY --from=src . /src
WORKDIR /src
RUN --mount=type=cache,id=imagebuilder-ccache,target=/ccache <<'END'
set -eu
# CMake calls cc and c++, which /usr/lib/ccache lacks where ccache was installed along with the compiler.
if command -v ccache > /dev/null; then export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache; fi
# The source has no history, so tools that read the version from tags are told it.
if [ -n "$VERSION" ]; then export SETUPTOOLS_SCM_PRETEND_VERSION="$VERSION" PDM_BUILD_SCM_VERSION="$VERSION"; fi
python3 -m pip wheel --verbose --no-index --no-deps --no-build-isolation --no-cache-dir --wheel-dir /wheels .
END
