"""A run file's TOML, within limits that keep the parser quick."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pydslash.errors import FileError, InputError, abridged
from pydslash.io.output import about

LONGEST_FILE = 2**18
MOST_KEY_PARTS = 16  # the parser's time and memory grow with the square of this
_KEY_PART = r"""\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""


def read_toml(file: Path) -> dict[str, Any]:
    try:
        with about(file), file.open(encoding="utf-8-sig") as stream:
            text = stream.read(LONGEST_FILE + 1)
    except UnicodeDecodeError:
        raise FileError(f"{file}: a run file must be TOML text, saved as UTF-8") from None
    if len(text) > LONGEST_FILE:
        raise FileError(f"{file}: a run file has at most {LONGEST_FILE:,} characters")
    if re.search(f"(?:{_KEY_PART}){{{MOST_KEY_PARTS}}}", text):
        raise InputError(f"{file}: a name has more than {MOST_KEY_PARTS} parts between dots")
    try:
        tables = tomllib.loads(text)
        repr(tables)  # later messages quote values, and Python will not print every integer
    except RecursionError:
        raise InputError(f"{file}: its lists or tables are nested too deeply") from None
    except ValueError as error:
        cause = abridged(f"{error}{_quoted_line(text, str(error))}")
        raise InputError(f"{file}: this is not valid TOML: {cause}") from None
    return tables


def _quoted_line(text: str, complaint: str) -> str:
    """The line that the parser names, with the likely cause of its complaint."""
    if not (place := re.search(r"\(at line (\d+), column \d+\)$", complaint)):
        return ""
    line = text.split("\n")[int(place[1]) - 1].strip()
    hints = {
        r"\\": "write a path with /",
        "[\u2018\u2019\u201c\u201d]": 'use straight quotes (")',
        "\u2212": "use a plain minus (-)",
        "\u00a0": "use plain spaces, not no-break ones",
        r"=\s*(?i:true|false)\b": "write true and false in lower case",
        r"=\s*-?\d+,\d": "write a decimal point, or put a list in [ ]",
        r"=\s*([^\W\d]|\d+[xX])": "put text in quotes",
    }
    hint = next((f"; {hint}" for sign, hint in hints.items() if re.search(sign, line)), "")
    return f" in {line!r}{hint}"
