#!/bin/bash
set -e
python=python${PYTHON_VERSION:-$(python -c 'import sysconfig; print(sysconfig.get_python_version())')}
package=mooncake-wheel/mooncake
cp build/libengine.so $package/engine.so
cp build/transfer_engine_bench $package
if [ -e build/libstore.so ]; then cp build/libstore.so $package/store.so && cp build/mooncake_master $package; fi
cd mooncake-wheel
$python -m pip install --upgrade pip build setuptools wheel auditwheel
$python -m build --wheel --outdir unrepaired
auditwheel repair unrepaired/*.whl --exclude 'libibverbs.so*' --exclude 'libnuma.so*' --exclude 'libamdhip64.so*' \
    --plat manylinux_2_36_x86_64 --wheel-dir dist
