"""The web console: did it fire, and why?"""
