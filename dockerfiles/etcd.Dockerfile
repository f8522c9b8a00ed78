# Nothing runs, so any machine builds this for any platform.
FROM scratch
COPY --from=src etcd etcdctl /rootfs/usr/local/bin/
