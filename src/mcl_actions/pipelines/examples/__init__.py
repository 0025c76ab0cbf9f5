"""The `tests` of a pipeline: made-up events and a made-up catalogue, run through the real code."""
