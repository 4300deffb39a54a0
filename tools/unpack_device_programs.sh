#!/usr/bin/env bash
# Unpacks Debian's adb, adbd, ssh, sshd, mksh and toybox into .cache/device, for the tests of `--on`.
# Nothing is installed, since the packages of the two daemons would start them.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -e .cache/device/bin/toybox ] && exit

work=$(mktemp --directory)
trap 'rm -r "$work"' EXIT
mkdir -p "$work"/{lists,archives}/partial .cache/device
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
apt=(apt-get -qq -o Dir::State::lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1)
"${apt[@]}" update
# Only the backports have adbd.
mirror=$("${apt[@]}" indextargets --format '$(REPO_URI)' "Codename: $release" "Origin: Debian" | sed -n 1p)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release-backports main" >"$work/backports.list"
apt+=(-o Dir::Etc::sourcelist="$work/backports.list")
"${apt[@]}" update
"${apt[@]}" install --download-only --reinstall --yes --no-install-recommends --target-release "$release-backports" \
  adb adbd openssh-client openssh-server mksh toybox
for package in "$work"/archives/*.deb; do
  dpkg --extract "$package" .cache/device
done
