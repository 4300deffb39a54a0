"""Extracting and checking answers, for `tasks/`. A check that may never end runs in a worker process."""
