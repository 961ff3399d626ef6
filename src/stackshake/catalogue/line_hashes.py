"""How the index abbreviates source text. The script that writes the index and its reader share this."""

import re
import zlib

BLANK = " "  # a line that no traceback can name


def line_mark(source: str) -> str:
    """One letter for a line of source. Only its letters count, as Markdown eats the punctuation."""
    return chr(ord("a") + zlib.crc32(re.sub("[^A-Za-z]", "", source).encode()) % 26)


def first_word(message: str) -> str:
    """How a log message starts; empty where it starts with a placeholder."""
    found = re.match("[A-Za-z]{2,10}", message)
    return found[0].lower() if found else ""
