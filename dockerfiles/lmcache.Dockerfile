# LMCache with its GPU extension, against the torch of `base`.
FROM base
ARG GPU_ARCH JOBS VERSION
ENV MAX_JOBS=$JOBS SETUPTOOLS_SCM_PRETEND_VERSION=$VERSION
COPY --from=src . /src
WORKDIR /src
RUN <<'END'
set -eu
# Left to detect the GPU's vendor, a builder that has no GPU may skip the extension.
case $GPU_ARCH in
gfx*) export BUILD_WITH_HIP=1 CXX=hipcc PYTORCH_ROCM_ARCH="$GPU_ARCH" PATH="$PATH:${ROCM_PATH:-/opt/rocm}/bin" ;;
*) export BUILD_WITH_CUDA=1 TORCH_CUDA_ARCH_LIST="$(echo "$GPU_ARCH" | sed -E 's/sm_(.+)(.)/\1.\2/')" ;;
esac
unset NO_GPU_EXT NO_NATIVE_EXT NO_CUDA_EXT
python3 -m pip wheel --verbose --no-index --no-deps --no-build-isolation --no-cache-dir --wheel-dir /wheels .
END
