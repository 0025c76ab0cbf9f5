"""Rewrites an official file as a pipeline and settings of our own."""
