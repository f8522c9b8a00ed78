FROM scratch
COPY --from=src serve /rootfs/opt/launcher/serve
