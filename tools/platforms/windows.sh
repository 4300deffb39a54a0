#!/usr/bin/env bash
# conda-forge's Python for Windows, under wine. It needs wine and micromamba.
. "$(dirname "$0")/common.sh"

command -v wine >/dev/null || { echo "Install wine: apt-get install --no-install-recommends wine wine64" >&2; exit 1; }
micromamba create --quiet --yes --prefix "$here/root" --platform win-64 --channel conda-forge python=3.11
install_for x86_64-pc-windows-msvc 2.13.0
printf 'Z:%s\n' "$here/site" "$checkout" >"$here/root/Lib/site-packages/devicemark.pth"
# Rust's extension modules draw random numbers from a library that wine 8 lacks.
printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$here/random.def"
ld -m i386pep --shared -e 0 "$here/random.def" -o "$here/root/bcryptprimitives.dll"

cat >"$here/python" <<EOS
#!/bin/sh
export WINEPREFIX="$here/prefix" WINEPATH='Z:$here/root/Library/bin' WINEDEBUG=-all KMP_AFFINITY=disabled
export WINEDLLOVERRIDES='mscoree=;mshtml=;ucrtbase,msvcp140,msvcp140_atomic_wait,vcruntime140,vcruntime140_1=n,b'
[ -e "\$WINEPREFIX" ] || wine winecfg -v win10
exec wine "$here/root/python.exe" "\$@"
EOS
chmod +x "$here/python"
"$here/python" -c "import sys, torch; assert sys.platform == 'win32'" </dev/null 2>&1 | cat
touch "$here/done"
