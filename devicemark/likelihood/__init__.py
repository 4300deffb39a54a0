"""Suites for base models: the model picks the continuation that it finds likeliest."""
