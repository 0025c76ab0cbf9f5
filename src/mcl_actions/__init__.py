"""Act on DataHub's change log."""
