"""Loads a workspace: from its files to settings and checked pipelines."""
