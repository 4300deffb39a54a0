"""Runs litert-torch's `export_hf` without TensorFlow, which it imports for one schema that LiteRT ships too.

It needs the exporter's own environment, and takes the exporter's arguments: see docs/phones.md.
"""

import os
import sys
from types import ModuleType


def main() -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import fire
    from ai_edge_litert import schema_py_generated

    holder = ModuleType("tensorflow.lite.python")
    holder.schema_py_generated = schema_py_generated
    sys.modules[holder.__name__] = holder
    from litert_torch.generative.export_hf.export import export

    fire.Fire(export)


if __name__ == "__main__":
    main()
