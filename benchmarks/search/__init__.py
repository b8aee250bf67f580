"""The search benchmark behind `python -m benchmarks`: TASHIndex against the peers at their best."""
