#!/usr/bin/env bash
# Debian's Python for Arm64, under qemu-user. Nothing is installed on this machine.
. "$(dirname "$0")/common.sh"

unpack() {
  local work=$here/apt-$1
  mkdir -p "$work"/{lists,archives}/partial
  touch "$work/status"
  local apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o Dir::State::lists="$work/lists"
    -o Dir::State::status="$work/status" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1)
  "${apt[@]}" update
  "${apt[@]}" install --download-only --yes --no-install-recommends "${@:3}"
  for package in "$work"/archives/*.deb; do
    dpkg --extract "$package" "$here/$2"
  done
  rm -r "$work"
}
unpack "$(dpkg --print-architecture)" qemu qemu-user-static
unpack arm64 root python3.11 libstdc++6 libgomp1 zlib1g
# Later releases of torch for Arm are CUDA builds, of several gigabytes.
install_for aarch64-manylinux_2_36 2.10.0

# It names itself as the program, so that Python's child processes come through it too.
cat >"$here/python" <<EOS
#!/bin/sh
exec "$here/qemu/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$here/root" -0 "$here/root/usr/bin/emulated" \\
  "$here/root/usr/bin/python3.11" "\$@"
EOS
chmod +x "$here/python"
cp "$here/python" "$here/root/usr/bin/emulated"
mkdir -p "$here/root/usr/lib/python3/dist-packages"
printf '%s\n' "$here/site" "$checkout" >"$here/root/usr/lib/python3/dist-packages/devicemark.pth"
"$here/python" -c "import platform, torch; assert platform.machine() == 'aarch64'"
touch "$here/done"
