"""Searching a collection: settings, filters and the pipeline."""
