# NVIDIA's wheels hold a whole CUDA toolkit, but not under the names that compilers look for. This adds only links.
FROM base
RUN <<'END'
set -eu
wheels=$(python3 -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/nvidia/cu13
mkdir -p /rootfs/usr/local/cuda/lib64/stubs
cd /rootfs/usr/local/cuda
ln -s "$wheels/bin" "$wheels/include" "$wheels/nvvm" .
for library in cudart cublas cublasLt nvrtc; do
    ln -s "$wheels/lib/lib$library.so.13" "lib64/lib$library.so"
done
ln -s "$wheels/lib/libcudart_static.a" "$wheels/lib/libcudadevrt.a" lib64/
# The wheels have no stub of the driver. This linker script has -lcuda take the node's own, also where Apptainer puts it.
echo 'SEARCH_DIR("/.singularity.d/libs") INPUT(-l:libcuda.so.1)' > lib64/stubs/libcuda.so
END
