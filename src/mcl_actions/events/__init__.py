"""The change-log event, its wire formats and its sources."""
