"""Runs a transformers model's layers on compiled CPU kernels. A layer is replaced only if the results match torch's."""
