"""DataHub's own vocabulary and server: URNs, field paths and the GMS client."""
