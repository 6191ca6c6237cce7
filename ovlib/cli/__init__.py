"""The `ovlib` command: it parses options, calls the library and prints."""

from ovlib.cli.parser import main

__all__ = ["main"]
