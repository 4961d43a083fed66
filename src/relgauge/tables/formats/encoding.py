"""Bytes to text."""

import re

from relgauge.common.errors import InputError
from relgauge.common.text import notice
from relgauge.tables.shapes import quoted

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Latin-1, and what Excel writes in each part of the world.
_LEGACY = ("iso-8859-1", "cp874", "cp932", "cp949", "gb18030", "big5", *(f"cp{page}" for page in range(1250, 1259)))


def decode(data: bytes, name: str) -> str:
    import chardet

    detected = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=_UNICODE + _LEGACY, no_match_encoding=None
    )
    encoding = detected["encoding"] or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise InputError(f"{name} is not text in one encoding. Save it as UTF-8") from None
    if encoding.lower() not in _UNICODE and (example := re.search(r"\w{0,10}[^\0-\x7f]\w{0,10}", text)):
        # A stray byte in a UTF-8 file would otherwise garble every accent in it.
        in_ascii = len(data.decode("ascii", "ignore"))
        if len(data.decode(errors="ignore").encode()) - in_ascii >= 0.65 * (len(data) - in_ascii):
            raise InputError(f"{name} is UTF-8 only in part. Save it as UTF-8")
        notice(f"{name} is not UTF-8, and was read as {encoding}: {quoted(example[0])}. If wrong, save it as UTF-8.")
    return text
