"""`python -m kkljax` is the `kkljax` command."""

from kkljax.cli import run

run()
