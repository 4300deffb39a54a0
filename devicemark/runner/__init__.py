"""From specs to finished folders. `run.py` calls `plan.py` and then `execute.py`. `score` and `speed` are here too."""
