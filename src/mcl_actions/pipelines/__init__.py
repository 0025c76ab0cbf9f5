"""Pipelines as they run: their conditions, steps and times, and the router that indexes them."""
