"""The `mcl-actions` command."""
