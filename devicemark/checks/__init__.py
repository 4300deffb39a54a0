"""Reading and checking an answer, for the tests in `tasks/`. What may never end runs in a worker process."""
