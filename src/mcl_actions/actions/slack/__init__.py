"""Posting to Slack."""

from mcl_actions.actions.slack.step import Slack

__all__ = ["Slack"]
