"""`python -m hrqlbayes` is the `hrqlbayes` command."""

from hrqlbayes.reporting.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
