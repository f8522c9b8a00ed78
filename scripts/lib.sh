# shellcheck shell=bash
# Shared by the development scripts; source it. Whatever they download or start lives under DEV_HOME.

DEV_HOME=$(realpath -m "${IMAGEBUILDER_DEV_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/imagebuilder-dev}" 2>/dev/null) ||
    DEV_HOME=${IMAGEBUILDER_DEV_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/imagebuilder-dev}
# Exported so that a nested call finds the same state even when HOME has been changed.
export IMAGEBUILDER_DEV_HOME=$DEV_HOME
# shellcheck disable=SC2034
DEBIAN_MIRROR=${IMAGEBUILDER_DEBIAN_MIRROR:-http://deb.debian.org/debian}

say() { echo "${0##*/}: $*" >&2; }

# die MESSAGE [STATUS]
die() {
    say "$1"
    exit "${2:-3}"
}

have() { command -v "$1" >/dev/null; }

is_debian_root() { [ "$(id -u)" = 0 ] && grep -qsx 'ID=debian' /etc/os-release; }

# locked NAME COMMAND...: run COMMAND in a subshell, one caller at a time.
locked() {
    mkdir -p "$DEV_HOME/locks"
    (
        flock 9
        "${@:2}"
    ) 9>"$DEV_HOME/locks/$1"
}

# apt_install PACKAGE...: install those that are missing.
apt_install() {
    local package missing=()
    for package in "$@"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    is_debian_root || die "missing Debian packages: ${missing[*]}. Install them, or run this as root on Debian"
    say "installing ${missing[*]}"
    locked apt _apt_install "${missing[@]}"
}

_apt_install() {
    _apt_update
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 \
        install --no-install-recommends "$@" </dev/null >/dev/null 9>&- || die "apt-get could not install $*"
}

# One broken third-party source must not stop us; a package that is really missing fails in the next step.
# Each script of one setup asks for this, and once is enough.
_apt_update() {
    local stamp=$DEV_HOME/locks/apt-updated
    [ -z "$(find "$stamp" -mmin -10 2>/dev/null)" ] || return 0
    if apt-get -qq update >&2; then touch "$stamp"; else say "apt-get update failed; using the package lists at hand"; fi
}

# new_venv PYTHON FOLDER: make an empty virtual environment with pip.
new_venv() {
    "$1" -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    "$1" -m venv --clear "$2" || die "$1 could not make a virtual environment"
}

# deb_tool NAME PACKAGE...: unpack Debian packages into tools/NAME, for servers that installing would start.
deb_tool() { locked "tool-$1" _deb_tool "$@"; }

_deb_tool() {
    local prefix=$DEV_HOME/tools/$1 deb
    shift
    [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$*" ] || return 0
    have apt-get || die "$* comes from Debian, and this machine has no apt-get"
    say "unpacking $* into $prefix"
    rm -rf "$prefix"
    mkdir -p "$prefix"
    if is_debian_root; then locked apt _apt_update; fi
    (cd "$prefix" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@") >&2 || die "could not download $*"
    for deb in "$prefix"/*.deb; do
        dpkg-deb --extract "$deb" "$prefix"
        rm "$deb"
    done
    echo "$*" >"$prefix/.installed"
}

# conda_tool NAME SPEC...: install conda-forge packages into tools/NAME. A changed list of specs installs afresh.
conda_tool() { locked "tool-$1" _conda_tool "$@"; }

_conda_tool() {
    local prefix=$DEV_HOME/tools/$1
    shift
    [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$*" ] || return 0
    have micromamba || die "the tests need $* from conda-forge, and micromamba is not on PATH.
Install it (https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html) and run this again"
    say "installing $* into $prefix"
    rm -rf "$prefix"
    locked conda micromamba create --yes --quiet --root-prefix "$DEV_HOME/conda" --prefix "$prefix" \
        --override-channels --channel conda-forge "$@" >&2 || die "micromamba could not install $*"
    echo "$*" >"$prefix/.installed"
}
