"""From an aspect's previous and new value to typed changes."""
