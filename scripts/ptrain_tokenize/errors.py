"""The error that ends the command with status 1."""

from __future__ import annotations


class InputError(Exception):
    """Something that the user gave is refused."""
