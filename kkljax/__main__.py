"""`python -m kkljax` is the `kkljax` command."""

from kkljax.cli import main

raise SystemExit(main())
