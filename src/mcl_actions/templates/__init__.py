"""Templates and `if` expressions, in sandboxed Jinja."""
