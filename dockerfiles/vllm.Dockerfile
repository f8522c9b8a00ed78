# vLLM for ROCm or CUDA, against the torch of `base`. Its optional Rust front end is left out.
FROM base
ARG GPU_ARCH JOBS VERSION
ENV MAX_JOBS=$JOBS VLLM_VERSION_OVERRIDE=$VERSION CARGO_NET_OFFLINE=true
COPY --from=inputs . /inputs
COPY --from=src . /src
WORKDIR /src
RUN <<'END'
set -eu
case $GPU_ARCH in
gfx*) export VLLM_TARGET_DEVICE=rocm PYTORCH_ROCM_ARCH="$GPU_ARCH" ;;
*) export VLLM_TARGET_DEVICE=cuda TORCH_CUDA_ARCH_LIST="$(echo "$GPU_ARCH" | sed -E 's/sm_(.+)(.)/\1.\2/')" ;;
esac
# CMake clones each project for which no NAME_SRC_DIR is set. The input vllm_cutlass becomes VLLM_CUTLASS_SRC_DIR.
for input in $(ls /inputs); do export "$(echo "$input" | tr a-z- A-Z_)_SRC_DIR=/inputs/$input"; done
export TRITON_KERNELS_SRC_DIR=/inputs/triton/python/triton_kernels/triton_kernels
python3 -m pip wheel --verbose --no-index --no-deps --no-build-isolation --no-cache-dir --wheel-dir /wheels .
END
