"""What is stored for findings: the rules, what they made of each entity, and the score."""
