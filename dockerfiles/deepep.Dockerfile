# AMD's DeepEP, linked with the component rocshmem. NIC names the cluster's network cards.
FROM base
ARG GPU_ARCH JOBS NIC
# Device code is generated while linking, which sees the GPU and the optimisation level only through CXXFLAGS.
ENV PYTORCH_ROCM_ARCH=$GPU_ARCH CXXFLAGS="-O3 -fPIC --offload-arch=$GPU_ARCH" \
    ROCM_HOME=${ROCM_PATH:-/opt/rocm} ROCSHMEM_DIR=/usr/local/rocshmem MAX_JOBS=$JOBS
# rocSHMEM's static library calls libnuma, which setup.py does not link.
ENV LDFLAGS="-Wl,--no-as-needed -lnuma"
COPY --from=src . /src
WORKDIR /src
# pip cannot pass these options, and without them setup.py builds for CUDA.
RUN python3 setup.py --variant rocm --nic "$NIC" bdist_wheel --dist-dir /wheels
