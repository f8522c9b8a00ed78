#!/usr/bin/env bash
# A stand-in for `enroot import -o OUTPUT docker://HOST#REPOSITORY:TAG`, for a registry on loopback.
# It takes the steps of enroot's src/docker.sh, with the programs and the default options that enroot uses.
# Usage: enroot_import.sh HOST REPOSITORY TAG OUTPUT. It needs root, for the overlay mount.
set -euo pipefail
api="http://$1/v2/$2" tag=$3 output=$(realpath "$4")
work=$(mktemp -d "$output.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

get() {
    local types=application/vnd.oci.image.manifest.v1+json,application/vnd.docker.distribution.manifest.v2+json
    curl --noproxy '*' -fsSL -H "Accept: $types" "$api/$1"
}

download() {
    set -o pipefail
    mkfifo "$1.copy"
    sha256sum < "$1.copy" > "$1.sum" &
    get "blobs/$2" | tee "$1.copy" | pigz -dfc | zstd -q -1 -o "$1.zst"
    wait $!
    grep -q "^${2#sha256:} " "$1.sum"
}

unpack() {
    mkdir "$1"
    tar -C "$1" --warning=no-timestamp --anchored --exclude='dev/*' --exclude='./dev/*' -I zstd -pxf "$1.zst"
}

convert_whiteouts() {
    find "$1" -name '.wh.*' -print0 | while IFS= read -rd '' mark; do
        rm "$mark"
        if [[ $mark == */.wh..wh..opq ]]; then
            python3 -c 'import os, sys; os.setxattr(sys.argv[1], "trusted.overlay.opaque", b"y")' "${mark%/*}"
        else
            mknod "${mark%/*}/${mark##*/.wh.}" c 0 0
        fi
    done
}

field() { jq -r ".config.$1" config; }

configure() {
    local entrypoint command workdir
    readarray -t entrypoint < <(field 'Entrypoint[]?')
    readarray -t command < <(field 'Cmd[]?')
    ((${#entrypoint[@]} + ${#command[@]})) || command=(/bin/sh)
    workdir=$(field 'WorkingDir // empty')
    mkdir -p 0/etc "0${workdir:=/}"
    field 'Env[]?' > 0/etc/environment
    # shellcheck disable=SC2016
    field 'Volumes // {} | keys[] | "${ENROOT_ROOTFS}\(.) \(.) none x-create=dir,bind,rw,nosuid,nodev"' > 0/etc/fstab
    field 'Labels // {} | to_entries[] | "# \(.key) \(.value)"' > 0/etc/rc
    [[ ! -s 0/etc/rc ]] || echo >> 0/etc/rc
    printf '%s\n' "mkdir -p \"$workdir\" 2> /dev/null" "cd \"$workdir\" && unset OLDPWD || exit 1" '' \
        'if [ -s /etc/rc.local ]; then' '    . /etc/rc.local' 'fi' '' 'if [ $# -gt 0 ]; then' \
        "    exec ${entrypoint[*]@Q} \"\$@\"" 'else' "    exec ${entrypoint[*]@Q} ${command[*]@Q}" 'fi' >> 0/etc/rc
    printf '# %s\n' 'This file is sourced by /etc/rc when the container starts.' \
        'It can be used to manipulate the entrypoint or the command of the container.' > 0/etc/rc.local
}

export api
export -f get download unpack convert_whiteouts
get "manifests/$tag" > manifest
get "blobs/$(jq -r .config.digest manifest)" > config
count=$(jq '.layers | length' manifest)
# The top layer is number 1, and number 0 holds what enroot adds.
jq -r '.layers | reverse | to_entries[] | "\(.key + 1) \(.value.digest)"' manifest |
    xargs -L1 -P10 bash -ec 'download "$@"' -
seq "$count" | xargs -n1 -P"$(nproc)" bash -ec 'unpack "$@"' -
chmod -R u+rX .
find . -maxdepth 5 -type d ! -perm -u=w -exec chmod u+w {} +
seq "$count" | xargs -n1 -P"$(nproc)" bash -ec 'convert_whiteouts "$@"' -
configure
mkdir rootfs
# shellcheck disable=SC2016
unshare --mount sh -ec 'mount -t overlay overlay -o "lowerdir=$1" rootfs
    exec mksquashfs rootfs "$2" -all-root -no-progress -quiet -comp lzo -noD -exit-on-error' \
    - "$(seq -s: 0 "$count")" "$output"
