# RIXL as one wheel, which holds its libraries and plug-ins. It needs the component ucx, to build and to run.
FROM base
ARG JOBS
ENV LD_LIBRARY_PATH=/usr/local/ucx/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
COPY --from=src . /src
WORKDIR /src
RUN python3 -m pip wheel --verbose --no-index --no-deps --no-build-isolation --no-cache-dir --wheel-dir /wheels . \
    --config-settings=setup-args=-Ducx_path=/usr/local/ucx \
    --config-settings=setup-args=-Drocm_path=/opt/rocm \
    --config-settings=setup-args=-Ddisable_gds_backend=true \
    --config-settings=compile-args=-j"$JOBS"
