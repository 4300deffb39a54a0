"""Showing runs to others: the board, copies and tables, and the Hub."""
