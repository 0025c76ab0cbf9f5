"""What a pipeline can do: one module an action."""
