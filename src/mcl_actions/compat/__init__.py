"""Runs the pipeline files and plugins of acryl-datahub-actions, by translating them onto our engine."""
