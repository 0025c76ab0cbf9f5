"""What is stored for people: the approvals that are asked of them, and their console sessions."""
