# shellcheck shell=bash
# The life of a private Docker engine, for with-engine. `select_engine` names the one that the other functions act on.

PROGRAMS=$DEV_HOME/docker
# Socket paths are limited to about 100 bytes, so they cannot live under DEV_HOME.
RUN_ROOT=/run/imagebuilder-dev

# select_engine NAME.STORE
select_engine() {
    local id
    id=$(echo "$DEV_HOME/$1" | sha256sum | cut -c1-8)
    instance=$1
    state=$DEV_HOME/engines/$1
    run=$RUN_ROOT/$id
    bridge=ib-$id
}

# Debian 13's programs run on Debian 12 when unpacked; installing them would replace the machine's own engine.
unpack_programs() {
    [ ! -d "$PROGRAMS" ] || return 0
    apt_install mmdebstrap debian-archive-keyring
    say "downloading Docker from Debian 13 into $PROGRAMS"
    local work=$PROGRAMS.partial
    rm -rf "$work"
    mkdir -p "$work/keep/client" "$work/keep/daemon"
    mmdebstrap --quiet --variant=extract --include=docker.io,docker-cli,containerd,docker-buildx \
        trixie "$work/root" "$DEBIAN_MIRROR" </dev/null >&2 || die "could not download Docker from $DEBIAN_MIRROR"
    local usr=$work/root/usr
    mv "$usr/bin/docker" "$work/keep/client"
    mv "$usr/libexec/docker/cli-plugins" "$work/keep"
    # Not its runc, which needs a newer glibc.
    mv "$usr"/sbin/{dockerd,docker-proxy} "$usr"/bin/{containerd,containerd-shim-runc-v2} "$work/keep/daemon"
    mv "$usr/bin/tini-static" "$work/keep/daemon/docker-init"
    mv "$work/keep" "$PROGRAMS"
    rm -rf "$work"
}

# With --bridge=none, or by default, dockerd would delete or take over docker0.
make_bridge() {
    local subnet
    [ -e "/sys/class/net/$bridge" ] && [ -n "$(ip -4 route show dev "$bridge")" ] && return
    delete_bridge
    for subnet in {10.213,172.29,192.168}.{200..250}; do
        if [ -z "$(ip -4 route show root "$subnet.0/24")" ] &&
            ! ip -4 route show match "$subnet.0/24" | grep -qv '^default'; then
            ip link add "$bridge" type bridge
            ip address add "$subnet.1/24" dev "$bridge"
            ip link set "$bridge" up
            return
        fi
    done
    die "no free subnet for the engine's bridge; remove unused engines with --clean"
}

delete_bridge() { [ ! -e "/sys/class/net/$bridge" ] || ip link delete "$bridge"; }

# A pid file may outlive its process and the number be reused, so the command line must name this engine too.
is_running() {
    local pid
    pid=$(cat "$run/$1.pid" 2>/dev/null) && [ -n "$pid" ] && grep -qsaF "$run/" "/proc/$pid/cmdline"
}

answers() { is_running containerd && is_running dockerd && client version >/dev/null 2>&1; }

client() { env -i DOCKER_CONFIG="$state/client" timeout 60 "$PROGRAMS/client/docker" -H "unix://$run/docker.sock" "$@"; }

# spawn PROGRAM ARGUMENT...: start a daemon that keeps none of the caller's pipes, locks, folder or environment.
spawn() (
    cd / || exit
    exec </dev/null >>"$state/$1.log" 2>&1
    for fd in "/proc/$BASHPID/fd"/*; do
        fd=${fd##*/}
        if [ "$fd" -gt 2 ]; then exec {fd}>&-; fi
    done
    kept=("PATH=$PROGRAMS/daemon:/usr/sbin:/usr/bin:/sbin:/bin")
    for variable in {HTTP,HTTPS,NO}_PROXY {http,https,no}_proxy SSL_CERT_{FILE,DIR}; do
        if [ -n "${!variable:-}" ]; then kept+=("$variable=${!variable}"); fi
    done
    # shellcheck disable=SC2016
    exec env -i "${kept[@]}" setsid --fork sh -c 'echo $$ >"$0" && exec "$@"' "$run/$1.pid" "$@"
)

# await PROGRAM TEST...: wait until TEST passes; fail as soon as the daemon has gone.
await() {
    local deadline=$((SECONDS + 120))
    until "${@:2}"; do
        if [ $SECONDS -ge $deadline ] || { [ -s "$run/$1.pid" ] && ! is_running "$1"; }; then
            tail -n 15 "$state/$1.log" >&2
            die "$1 did not start; its log is $state/$1.log"
        fi
        sleep 0.1
    done
}

end_daemon() {
    local signal deadline
    for signal in TERM KILL; do
        if is_running "$1"; then kill -s $signal "$(cat "$run/$1.pid")" 2>/dev/null || true; fi
        deadline=$((SECONDS + 30))
        while is_running "$1" && [ $SECONDS -lt $deadline ]; do sleep 0.05; done
    done
    rm -f "$run/$1.pid"
}

start_engine() {
    if answers; then return; fi
    have ip || apt_install iproute2
    have runc || apt_install runc
    locked programs unpack_programs
    end_daemon dockerd
    end_daemon containerd
    rm -f "$run"/*.sock "$run"/*.ttrpc "$run/dockerd.lock"
    mkdir -p "$state/client"
    (umask 077 && mkdir -p "$run")
    ln -sfn "$PROGRAMS/cli-plugins" "$state/client/cli-plugins"
    (
        flock 8
        make_bridge
    ) 8<"$RUN_ROOT"

    # Left alone, dockerd would adopt the machine's containerd and read /etc/docker/daemon.json.
    cat >"$state/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
END
    spawn containerd --config "$state/containerd.toml" --root "$state/containerd" --state "$run/containerd" \
        --address "$run/containerd.sock"
    await containerd test -S "$run/containerd.sock"

    # Without a named driver, dockerd takes overlay2 where the kernel allows it and falls back where it does not.
    local snapshotter=false
    if [ "${instance##*.}" = containerd ]; then snapshotter=true; fi
    echo "{\"features\": {\"containerd-snapshotter\": $snapshotter}}" >"$state/daemon.json"
    spawn dockerd --config-file "$state/daemon.json" --data-root "$state/data" --exec-root "$run/exec" \
        --pidfile "$run/dockerd.lock" --host "unix://$run/docker.sock" --containerd "$run/containerd.sock" \
        --bridge "$bridge" --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false \
        --cgroup-parent "$(cgroup_parent)" --shutdown-timeout 3
    await dockerd answers
}

cgroup_parent() { if [ -d /run/systemd/system ]; then echo system.slice; else echo "/imagebuilder-dev"; fi; }

stop_engine() {
    # Containers outlive daemons that were killed, and only a running engine can end them.
    if [ -e "$run/dockerd.pid" ] && ! answers; then (start_engine) || true; fi
    end_daemon dockerd
    end_daemon containerd
    delete_bridge
    unmount_below "$run"
    unmount_below "$state"
    rm -rf --one-file-system "$run"
}

unmount_below() {
    local target
    findmnt --list --noheadings --output TARGET | sort -r | while IFS= read -r target; do
        if [[ $target == "$1"/* ]]; then umount --lazy "$target" || true; fi
    done
}

remove_engine() {
    stop_engine
    rm -rf --one-file-system "$state"
}
