"""The reading pass: a run's replies are fed through a model, to see whether it would have written them."""
