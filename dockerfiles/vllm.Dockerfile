# vLLM for ROCm or CUDA, against the torch of `base`. Its optional Rust front end is left out.
# The stage `compile` makes a wheel for the sake of its kernels. With `compile-paths`, it runs only when those change.
FROM base AS source
ARG GPU_ARCH JOBS VERSION
ENV GPU_ARCH=$GPU_ARCH MAX_JOBS=$JOBS VLLM_VERSION_OVERRIDE=$VERSION CARGO_NET_OFFLINE=true
COPY <<'END' /make-wheel
set -eu
case $GPU_ARCH in
gfx*) export VLLM_TARGET_DEVICE=rocm PYTORCH_ROCM_ARCH="$GPU_ARCH" ;;
*) export VLLM_TARGET_DEVICE=cuda TORCH_CUDA_ARCH_LIST="$(echo "$GPU_ARCH" | sed -E 's/sm_(.+)(.)/\1.\2/')" ;;
esac
python3 -m pip wheel --verbose --no-index --no-deps --no-build-isolation --no-cache-dir --wheel-dir /wheels .
END
COPY --from=src . /src
WORKDIR /src

FROM source AS compile
COPY --from=inputs . /inputs
RUN <<'END'
set -eu
# setup.py reads these only for the wheel's metadata, so `compile-paths` can leave them out.
mkdir -p requirements
touch README.md LICENSE requirements/cuda.txt requirements/rocm.txt
# CMake clones each project for which no NAME_SRC_DIR is set. The input vllm_cutlass becomes VLLM_CUTLASS_SRC_DIR.
for input in $(ls /inputs); do export "$(echo "$input" | tr a-z- A-Z_)_SRC_DIR=/inputs/$input"; done
export TRITON_KERNELS_SRC_DIR=/inputs/triton/python/triton_kernels/triton_kernels
sh /make-wheel
END

FROM source
RUN --mount=from=compile,source=/wheels,target=/compiled <<'END'
set -eu
wheel=$(echo /compiled/*.whl)
# setup.py takes only a fixed list of files from that wheel, and would silently drop a fork's own extension.
# So all of them are put where the compiler would have left them.
python3 -m pip install --quiet --no-index --no-deps --no-compile --target /unpacked "$wheel"
mkdir /built
mv /unpacked/vllm /built
rm -f /built/vllm/_version.py
printf '[build]\nbuild_lib = /built\n' > /built.cfg
DIST_EXTRA_CONFIG=/built.cfg VLLM_USE_PRECOMPILED=1 VLLM_PRECOMPILED_WHEEL_LOCATION="$wheel" sh /make-wheel
END
