"""`python -m twinbench` runs the command line."""

from harness.cli import main

main()
