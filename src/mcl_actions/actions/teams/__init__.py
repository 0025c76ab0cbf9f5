"""Posting to Microsoft Teams."""

from mcl_actions.actions.teams.step import Teams

__all__ = ["Teams"]
