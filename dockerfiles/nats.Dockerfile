# Nothing runs, so any machine builds this for any platform.
FROM scratch
COPY --from=src nats-server /rootfs/usr/local/bin/
