"""Whole-collection jobs: tuning, exact search, refinement, upkeep and export."""
