"""How a model is spoken to: its template, its way of thinking, and the split of a reply."""
