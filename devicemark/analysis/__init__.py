"""From folders to findings: verify, compare, the board, exports and the Hub."""
