"""How a model is spoken to: in token ids or in messages. `seam.py` says what a run asks of either."""
