"""`python -m mcl_actions`."""

from mcl_actions.cli.main import main

main()
