#!/usr/bin/env bash
# vLLM's ordinary wheel, made to run on a CPU. Its server, scheduler and load balancer are its own. Its kernels are not.
. "$(dirname "$0")/common.sh"

"${PYTHON:-python3}" -m venv "$here/env"
python=$here/env/bin/python
site=$("$python" -c "import site; print(site.getsitepackages()[0])")
"$python" -m pip download --quiet --no-deps --dest "$here" vllm==0.36.0
unzip -q "$here"/vllm-*.whl -x '*.so' vllm/vllm-rs -d "$site"
rm "$here"/vllm-*.whl
# The requirements from torch on are for CUDA.
sed -n '/^Requires-Dist: torch==/q; s/^Requires-Dist: //p' "$site"/vllm-*.dist-info/METADATA >"$here/requirements.txt"
"$python" -m pip install --quiet --no-compile --no-warn-conflicts torch==2.13.0
echo triton >"$here/excluded.txt"
.venv/bin/uv pip install --quiet --python "$python" --requirement "$here/requirements.txt" --excludes "$here/excluded.txt"

# It imports one of these, by the processor's instructions.
for name in _C _C_AVX2 _C_AVX512; do
  cp tests/platforms/vllm_cpu_ops.py "$site/vllm/$name.py"
done
sed -i 's/if cls.get_cpu_architecture() == CpuArchEnum.X86 and not HAS_TRITON:/if False:/
  s/return not HAS_TRITON and cls.get_cpu_architecture() != CpuArchEnum.X86/return True/' "$site/vllm/platforms/cpu.py"
touch "$here/done"
