"""Bytes to text, whichever editor or spreadsheet saved them."""

import re

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# The byte-order marks inside files that were joined with `cat`, a terminal's colours, and DOS's last byte.
_DEBRIS = re.compile(r"\ufeff|\x1b\[[\d;]*m|\x1a\Z")


def decode(data: bytes) -> str:
    """The text, with Unix line ends."""
    import chardet  # here, since an import of event files has no use for it

    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    text = _DEBRIS.sub("", data.decode(found["encoding"] or "utf-8", "replace"))
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
