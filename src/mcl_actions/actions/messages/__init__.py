"""What the actions that send messages share: whom to tell, what to say, and posting over HTTP."""
