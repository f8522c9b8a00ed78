# RIXL as one wheel, which holds its libraries and plug-ins. It needs the component ucx, to build and to run.
FROM base
ARG JOBS
ENV PATH=$PATH:/opt/rocm/bin LD_LIBRARY_PATH=/usr/local/ucx/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
COPY --from=src . /src
WORKDIR /src
# An example would land on PATH, away from the libraries that it needs, and verify would refuse the image.
RUN sed -i "/^ *subdir('examples')/d" meson.build
# Not with pip, which before 23.1 passes on only the last of these options.
RUN python3 -m build --wheel --no-isolation --skip-dependency-check --outdir /wheels -Ccompile-args=-j"$JOBS" \
    -Csetup-args=-Ducx_path=/usr/local/ucx -Csetup-args=-Drocm_path=/opt/rocm -Csetup-args=-Ddisable_gds_backend=true
