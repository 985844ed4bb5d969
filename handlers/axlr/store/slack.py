"""Overwriting the unused space inside the pages of a SQLite file.

`secure_delete` overwrites a row where it lies when it is deleted. But when SQLite has moved the row to another page
before, an earlier copy may lie in the old page's unallocated region. Only VACUUM removes that, and it keeps writers
waiting until the whole file is rewritten. SQLite reads nothing from that region, so zeros there change no content, even
if the write is torn. The layout is that of https://www.sqlite.org/fileformat.html#b_tree_pages.
"""

import os
import struct

PAGES_AT_ONCE = 2048

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""By the first byte of a b-tree page."""
_MAX_PAGES = 2 << 24
"""Overflow and freelist pages begin with a page's number. Below this, its first byte is none of those."""
_LOCK_PAGE = 1 << 30
"""It holds no data, and on Windows its locks can keep it from being read."""


class UnknownPagesError(Exception):
    """B-tree pages cannot be told from the others in this file."""


def overwrite(file: int, first: int) -> int | None:
    """Some pages from the index `first` on. Returns where to go on. The log must be empty, and the write lock held."""
    size, auto_vacuum = struct.unpack(">16xH34xI", _read(file, 56, 0))
    size = 65536 if size == 1 else size
    count = os.fstat(file).st_size // size
    if auto_vacuum or count >= _MAX_PAGES:
        raise UnknownPagesError
    end = min(first + PAGES_AT_ONCE, count)
    for index in range(max(first, 1), end):  # the first page holds only the schema
        if index * size == _LOCK_PAGE:
            continue
        page = _read(file, size, index * size)
        if header := _HEADER_BYTES.get(page[0]):
            cells, content = struct.unpack_from(">HH", page, 3)
            unused = page[(start := header + 2 * cells) : content or 65536]
            if unused.count(0) < len(unused):
                os.lseek(file, index * size + start, os.SEEK_SET)
                os.write(file, bytes(len(unused)))
    os.fsync(file)
    return end if end < count else None


def _read(file: int, size: int, offset: int) -> bytes:
    os.lseek(file, offset, os.SEEK_SET)
    return os.read(file, size)
