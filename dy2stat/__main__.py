"""`python -m dy2stat`."""

from dy2stat._cli import main

if __name__ == "__main__":
    raise SystemExit(main())
