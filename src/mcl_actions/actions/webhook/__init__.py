"""Signed JSON for an HTTP endpoint."""

from mcl_actions.actions.webhook.step import Webhook

__all__ = ["Webhook"]
