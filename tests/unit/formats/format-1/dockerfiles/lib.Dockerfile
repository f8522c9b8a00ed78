FROM scratch
COPY --from=src data /rootfs/opt/lib/
