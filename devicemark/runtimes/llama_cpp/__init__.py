"""llama.cpp: a GGUF file, and the llama-server that runs it."""
