"""The parts of a model that the kernels take over on a CPU. Each is first compared with the part that it replaces."""
