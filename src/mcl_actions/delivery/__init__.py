"""The store, and the scheduling and retrying of what it holds."""
