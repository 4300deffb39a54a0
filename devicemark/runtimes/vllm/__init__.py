"""A checkpoint on a vLLM that we start and stop."""
