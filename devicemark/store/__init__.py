"""The run folder: writing it so that nothing is lost, and reading anyone's."""
