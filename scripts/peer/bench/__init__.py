"""The races and measurements of scripts/bench."""
