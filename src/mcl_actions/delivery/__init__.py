"""Keeps stored work moving: claiming, planning, sending and retrying."""
