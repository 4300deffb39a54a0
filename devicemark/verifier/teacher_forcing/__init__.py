"""Teacher forcing: replies are fed through a model, to see whether greedy decoding would have produced them."""
