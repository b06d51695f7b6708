"""Byte order marks, which text editors add to ASCII formats such as STEP, OBJ and PLY."""

import codecs


def strip_byte_order_mark(data: bytes) -> bytes:
    """Return `data` without its byte order mark, transcoded to UTF-8 if the mark is UTF-16's."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)
