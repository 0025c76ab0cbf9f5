"""Conditions and templates, compiled once."""
