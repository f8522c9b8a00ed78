# The program of `build --shell`.
# shellcheck disable=SC1091
[ ! -e /.imagebuilder-build/state/environment ] || . /.imagebuilder-build/state/environment
export PATH="$PATH:/.imagebuilder-build/bin"
if command -v bash > /dev/null; then exec bash; fi
exec /bin/sh
