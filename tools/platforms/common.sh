# Sourced by the scripts beside it. Each builds a Python for one platform in .cache/platforms, once.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
checkout=$PWD
here=$checkout/.cache/platforms/$(basename "$0" .sh)
[ -e "$here/done" ] && exit
rm -rf "$here"
mkdir -p "$here"

# What `make test` installs, as wheels for another platform: install_for PLATFORM TORCH_VERSION
install_for() {
  grep -v '^torch==' constraints.txt >"$here/constraints.txt"
  echo "torch==$2" >"$here/overrides.txt"
  .venv/bin/uv pip install --quiet --python .venv/bin/python --python-platform "$1" --target "$here/site" \
    --constraint "$here/constraints.txt" --override "$here/overrides.txt" --requirement pyproject.toml --extra test
}
