# Mooncake for ROCm as a wheel, with its store. After a plain `make install`, vLLM's workers cannot import it.
FROM base
ARG JOBS
ENV PATH=$PATH:${ROCM_PATH:-/opt/rocm}/bin CMAKE_BUILD_PARALLEL_LEVEL=$JOBS
COPY --from=src . /src
WORKDIR /src
RUN <<'END'
set -eu
cmake -S extern/yalantinglibs -B /yalantinglibs -DBUILD_EXAMPLES=OFF -DBUILD_BENCHMARK=OFF -DBUILD_UNIT_TESTS=OFF
cmake --build /yalantinglibs --target install
# Without ENABLE_MULTI_PROTOCOL, HIP's transport within a node shuts out those between nodes.
# etcd would take Go and its modules. The wheel's script packs one of the examples. The bases have two Pythons.
cmake -S . -B build -DCMAKE_BUILD_TYPE=Release -DENABLE_DEBUG_SYMBOLS=OFF -DPython3_EXECUTABLE="$(command -v python3)" \
    -DUSE_HIP=ON -DENABLE_MULTI_PROTOCOL=ON -DUSE_CUDA=OFF -DWITH_EP=OFF -DWITH_STORE=ON -DWITH_STORE_RUST=OFF \
    -DUSE_HTTP=ON -DUSE_ETCD=OFF -DBUILD_EXAMPLES=ON -DBUILD_UNIT_TESTS=OFF
cmake --build build
END
RUN <<'END'
set -eu
# The script would take its tools from PyPI. The locked ones are in `base` already.
sed -i 's/-m build --wheel/& --no-isolation/' scripts/build_wheel.sh
export PIP_NO_INDEX=1 PIP_BREAK_SYSTEM_PACKAGES=1
PYTHON_VERSION=$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())') bash scripts/build_wheel.sh
install -D --target-directory /wheels mooncake-wheel/dist/*.whl
END
