# rocSHMEM as a static library in /usr/local/rocshmem, apart from the copy that a base may have in /opt.
FROM base
ARG GPU_ARCH
ENV INSTALL_PREFIX=/usr/local/rocshmem DESTDIR=/rootfs
COPY --from=src . /src
WORKDIR /build
# Later options win over the script's own. Its unit tests would download googletest.
RUN /src/scripts/build_configs/all_backends -DGPU_TARGETS="$GPU_ARCH" -DUSE_EXTERNAL_MPI=OFF -DBUILD_UNIT_TESTS=OFF
