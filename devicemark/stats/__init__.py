"""Statistics of finished runs: pairing, intervals, causes of loss and the gate."""
