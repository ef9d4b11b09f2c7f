"""`python -m edgegait`."""

from edgegait.cli import main

main()
