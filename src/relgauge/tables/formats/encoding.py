"""Text in any encoding to UTF-8."""

import re

from relgauge.common.errors import InputError
from relgauge.common.text import notice
from relgauge.tables.shapes import quoted

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Latin-1, and what Excel writes in each part of the world.
_LEGACY = ("iso-8859-1", "cp874", "cp932", "cp949", "gb18030", "big5", *(f"cp{page}" for page in range(1250, 1259)))


def as_utf8(data: bytes, name: str) -> bytes:
    import chardet

    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_UNICODE + _LEGACY, no_match_encoding=None)
    encoding = (found["encoding"] or "").lower()
    if not encoding:
        raise InputError(f"{name} is not text, nor a table in a format that is known")
    if encoding in ("ascii", "utf-8"):
        return data
    text = data.decode(encoding)
    if encoding not in _UNICODE and (accent := re.search(r"[^\0-\x7f]", text)):
        # A stray byte in a UTF-8 file would otherwise garble every accent in it.
        in_ascii = len(data.decode("ascii", "ignore"))
        if len(data.decode(errors="ignore").encode()) - in_ascii >= 0.65 * (len(data) - in_ascii):
            raise InputError(f"{name} is UTF-8 only in part. Save it as UTF-8")
        example = quoted(" ".join(text[max(accent.start() - 8, 0) : accent.end() + 16].split()))
        notice(f"{name} is not UTF-8, and was read as {encoding}: {example}. If wrong, save it as UTF-8.")
    return text.encode()
