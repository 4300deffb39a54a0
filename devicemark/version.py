"""The versions that a run folder records."""

VERSION = "0.4.0"
# The layout of a run folder, finished or not. A change needs a migration in store/migrations.py.
FORMAT_VERSION = 2
# Raised whenever the same reply could get another verdict.
SCORING_VERSION = "devicemark-4"
