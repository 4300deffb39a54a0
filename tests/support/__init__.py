"""Models, servers and files that the tests set up for themselves."""
