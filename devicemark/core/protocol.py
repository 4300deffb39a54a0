"""The published protocol's constants, and the limits that a reply is checked against."""

DEFAULT_BATTERY = "replica-v1"
CHAT_BATTERIES = ("replica-v1", "devicemark-v0", "fresh", "bfcl")
LIKELIHOOD_BATTERIES = ("small-model-board", "arithmark-2", "arithmark-3", "arith-fresh", "open-slm", "base-bench")
THINKING_MODES = ("none", "switchable", "always")

PROTOCOL_CAP = 4096
# Runtimes count a token or two differently, so a capped reply may be this much short of the cap, or past it.
CAP_SLACK = 2
# The longest tokens of real vocabularies, runs of spaces or dashes, are about this long.
MOST_CHARS_IN_A_TOKEN = 128
# An empty thought and an end token take this many, and leave no text.
SILENT_TOKENS = 6

# The published speed figure's tokens in and out.
PROMPT_TOKENS, DECODED_TOKENS = 128, 256
