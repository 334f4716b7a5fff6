#!/usr/bin/env bash
# Runs a Windows console program under Debian's wine, in a prefix of its own.
#
#     wine.sh PROGRAM [ARGUMENT...]
set -euo pipefail

export WINEPREFIX=${XDG_CACHE_HOME:-$HOME/.cache}/gg/wine WINEDEBUG=-all
export WINEDLLOVERRIDES='mscoree=;mshtml=' # don't offer to install .NET or a browser
mkdir -p "$WINEPREFIX"
trap '/usr/lib/wine/wineserver64 --kill || true' EXIT
/usr/lib/wine/wine64 "$@"
