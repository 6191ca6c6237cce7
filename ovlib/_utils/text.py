"""Formatting and normalizing text."""

import unicodedata
from collections.abc import Iterable


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_truncated_list(items: Iterable[object], limit: int = 5) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def normalize_text(text: str) -> str:
    """Normalize case, whitespace and Unicode form (NFKC), for comparing strings."""
    return unicodedata.normalize("NFKC", " ".join(text.split())).casefold()
