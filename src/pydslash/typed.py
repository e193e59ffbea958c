"""Lists and phases as people type them, on command lines and in run files."""

import re


def _plain(text: str) -> str:
    return text.lower().replace("\u2212", "-")


def entries(text: str) -> list[str]:
    """Apart by commas, spaces or an x, with or without brackets."""
    return re.split(r"\s*(?:[,;\u00d7]|x(?![a-z]{2}))\s*|\s+", _plain(text).strip("()[] \t\r\n"))


def phase(text: str) -> complex:
    return complex(_plain(text).replace("i", "j").replace(" ", ""))
