"""Showing runs: as text, as Markdown, on a board and on the Hub."""
