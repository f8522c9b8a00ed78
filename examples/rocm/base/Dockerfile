# Debian 13 with Python 3.12 and ROCm's real libraries. `make-base` gives it BASE and the folders under conda/.
ARG BASE
# audit: allow unknown -- the lock pins the result
FROM $BASE
ARG MIRROR
# As in vLLM's newest base, there is no /opt/rocm, and only ROCM_PATH says where ROCm is.
ENV ROCM_PATH=/opt/rocm-sdk
ENV PATH=/opt/python/bin:$PATH LD_LIBRARY_PATH=$ROCM_PATH/lib

# A C compiler, Debian's hipcc, a linker for flydsl, and those math libraries that CuPy links whose names ROCm 7 has kept.
# MoRI's wheel links Ubuntu 24.04's gRPC and abseil, which are Debian 12's.
RUN <<'END'
set -eu
cat > /tmp/mirror.list <<LIST
deb $MIRROR trixie main
deb $MIRROR trixie-updates main
deb $MIRROR-security trixie-security main
deb $MIRROR bookworm main
LIST
apt='apt-get -qq -o Dir::Etc::SourceList=/tmp/mirror.list -o Dpkg::Options::=--force-unsafe-io -o Dpkg::Use-Pty=0'
$apt update
$apt install --no-install-recommends gcc g++ make hipcc lld-19 librocfft0 libhipfft0 libhiprand1 libroctx64-4 \
    libgrpc++1.51/bookworm libgrpc29/bookworm > /dev/null
apt-get clean
rm -r /tmp/mirror.list /var/lib/apt/lists/*
END

# hipcc would look for these under ROCM_PATH.
ENV HIP_CLANG_PATH=/usr/bin HIP_DEVICE_LIB_PATH=/usr/lib/llvm-17/lib/clang/17/amdgcn/bitcode

COPY conda/python /opt/python
RUN --mount=target=/context <<'END'
set -eu
mkdir -p "$ROCM_PATH/bin" "$ROCM_PATH/lib" "$ROCM_PATH/include"
cp -a /context/conda/rocm/include/hsa "$ROCM_PATH/include"
cp -a /context/conda/rocm/.info "$ROCM_PATH"
# Where MoRI and flydsl look for their tools.
ln -s /usr/bin/hipcc /usr/lib/llvm-17/bin/llvm-link /usr/lib/llvm-17/bin/opt "$ROCM_PATH/bin"
ln -s /usr/lib/llvm-19 "$ROCM_PATH/llvm"
ln -s "$(dirname "$HIP_DEVICE_LIB_PATH")" "$ROCM_PATH/amdgcn"
# Only what Debian lacks: the rest of conda's folder would hide the system's libraries.
cd /context/conda/rocm/lib
cp -a libamdhip64.so* libhiprtc* libhsa* libamd_comgr.so* libre2.so.* "$ROCM_PATH/lib"
cd "$ROCM_PATH/lib"
gcc -shared -fPIC /context/hip7.c -Wl,--version-script=/context/hip7.map -Wl,-soname,libamdhip64.so.7 \
    -Wl,--no-as-needed libamdhip64.so.6 -o libamdhip64.so.7
# Debian's math libraries link HIP 5, and a process must hold only one HIP.
ln -s libamdhip64.so.6 libamdhip64.so.5
python3 -c 'import ctypes; ctypes.CDLL("libamdhip64.so.7")'
END
