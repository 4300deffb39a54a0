"""The line from a battery to a finished folder: run, score again, and measure speed."""
