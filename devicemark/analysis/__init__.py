"""From folders to findings: verify and compare."""
