# rocSHMEM as a static library in /usr/local/rocshmem, apart from the copy that a base may have in /opt.
FROM base
ARG GPU_ARCH JOBS
ENV INSTALL_PREFIX=/usr/local/rocshmem DESTDIR=/rootfs
COPY --from=src . /src
WORKDIR /build
RUN <<'END'
set -eu
script=/src/scripts/build_configs/all_backends
# The script chooses its own job count, as a number or as a variable, whatever the memory.
sed -i -E "s/--parallel +[^ -][^ ]*/--parallel $JOBS/" $script
# Later options win over the script's own. Its unit tests would download googletest, and the others only take time.
$script -DGPU_TARGETS="$GPU_ARCH" -DUSE_EXTERNAL_MPI=OFF \
    -DBUILD_UNIT_TESTS=OFF -DBUILD_FUNCTIONAL_TESTS=OFF -DBUILD_EXAMPLES=OFF
END
