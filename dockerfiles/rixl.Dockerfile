# RIXL as one wheel, which holds its libraries and plug-ins. It needs the component ucx, to build and to run.
FROM base
ARG JOBS
ENV ROCM_PATH=${ROCM_PATH:-/opt/rocm}
ENV PATH=$PATH:$ROCM_PATH/bin LD_LIBRARY_PATH=/usr/local/ucx/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
COPY --from=src . /src
# meson looks here for each file that a wrap names, and checks it against the wrap's own hash.
COPY --from=inputs . /src/subprojects/packagecache/
WORKDIR /src
# An example would land on PATH, away from the libraries that it needs, and verify would refuse the image.
RUN sed -i "/^ *subdir('examples')/d" meson.build
# Where there is a uv, this would download setuptools, for a second wheel that nothing uses.
RUN sed -i "/^ *subdir('nixl-meta')/d" src/bindings/python/meson.build
# Not with pip, which before 23.1 passes on only the last of these options.
RUN python3 -m build --wheel --no-isolation --skip-dependency-check --outdir /wheels -Ccompile-args=-j"$JOBS" \
    -Csetup-args=--wrap-mode=nodownload -Csetup-args=-Ducx_path=/usr/local/ucx \
    -Csetup-args=-Drocm_path="$ROCM_PATH" -Csetup-args=-Ddisable_gds_backend=true
