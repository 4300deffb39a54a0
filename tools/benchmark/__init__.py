"""devicemark beside its peers. `headline` times whole commands, and the rest a loaded model."""
