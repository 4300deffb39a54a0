"""The types that every part shares. Nothing here reads a file, a model or the network."""
