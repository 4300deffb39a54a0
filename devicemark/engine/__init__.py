"""Fast greedy decoding on transformers' own models: token ids in, token ids out."""
