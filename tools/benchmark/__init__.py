"""devicemark beside lm_eval and llama-server, on the same items. See docs/performance.md."""
