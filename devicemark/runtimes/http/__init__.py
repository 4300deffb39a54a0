"""Servers: talking to one, and telling which kind it is."""
