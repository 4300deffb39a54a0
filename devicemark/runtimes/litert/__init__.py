"""A .litertlm file, on LiteRT-LM."""
