"""A .pte, run by ExecuTorch in a Python of its own, since its dependencies clash with ours."""
