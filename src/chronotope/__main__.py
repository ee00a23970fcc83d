"""`python -m chronotope` is the `chronotope` command."""

from chronotope.cli import main

main()
