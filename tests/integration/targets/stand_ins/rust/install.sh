#!/bin/sh
# Installs Debian's cargo, which the stand-in base has, under the name of the locked release.
set -eu
for option; do
    case $option in
    --prefix=*) prefix=${option#*=} ;;
    --without=rust-docs | --disable-ldconfig) ;;
    *) echo "unknown option $option" && exit 1 ;;
    esac
done
mkdir -p "$prefix/bin"
printf '#!/bin/sh\nRUST_RELEASE=1.88.0 exec /usr/bin/cargo "$@"\n' >"$prefix/bin/cargo"
chmod +x "$prefix/bin/cargo"
