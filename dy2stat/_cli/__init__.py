"""The `dy2stat` command."""

from dy2stat._cli.commands import main

__all__ = ["main"]
