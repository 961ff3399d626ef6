"""What a compiled library takes from others and what it offers, read from its ELF tables.

A library in a wheel is deflated, so it can be read only from its start, and may take a gigabyte. pyelftools
seeks back and forth, and takes seconds for torch's tables; this reads as little as it can, and once.
"""

import re
import struct
from collections import deque
from contextlib import suppress
from typing import IO

import msgspec

LARGEST_TABLE = 64 << 20

_SYMBOL = struct.Struct("<IBxH16x")  # where its name starts, its binding and type, and its section
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_GNU_HASH = 1, 4, 5, 6, 10, 0x6FFFFEF5
_GLOBAL = 1
_BLOCK = 1 << 20
_KEPT = 24 << 20  # of a stream's start, and of what was read last
_LONGEST_NAME = 1 << 14
_LIBRARY_NAME = re.compile(rb"(?<=\0)(?:lib|ld-)[\w+.-]{1,200}\.so[\d.]*(?=\0)")


class LibraryTables(msgspec.Struct, frozen=True):
    """The libraries that a library names, and those of its symbols that were asked for."""

    needed: tuple[str, ...] = ()
    undefined: tuple[str, ...] = ()  # without the weak ones, which may stay unbound
    defined: tuple[str, ...] = ()


class ElfFile:
    """A 64-bit little-endian ELF library. Methods raise ValueError or struct.error where it is damaged."""

    def __init__(self, file: IO[bytes], *, is_stream: bool) -> None:
        self._file, self._is_stream = file, is_stream
        self._start: dict[int, bytes] = {}
        self._latest: deque[tuple[int, bytes]] = deque(maxlen=_KEPT // _BLOCK)
        self._next_block = 0
        self.is_elf = self.at(0, 6) == b"\x7fELF\x02\x01"

    def at(self, offset: int, size: int) -> bytes:
        if not 0 <= size <= LARGEST_TABLE or not 0 <= offset < 1 << 40:
            raise ValueError(f"a table is over the limit of {LARGEST_TABLE >> 20} MiB")
        if not self._is_stream:
            self._file.seek(offset)
            return self._file.read(size)
        numbers = range(offset // _BLOCK, (offset + size + _BLOCK - 1) // _BLOCK)
        blocks = [self._block(number) for number in numbers]
        if len(blocks) == 1:
            return blocks[0][offset % _BLOCK : offset % _BLOCK + size]
        return b"".join(blocks)[offset % _BLOCK :][:size]

    def _block(self, number: int) -> bytes:
        if (known := self._start.get(number) or dict(self._latest).get(number)) is not None:
            return known
        if number < self._next_block:
            self._file.seek(0)
            self._next_block = 0
        while True:
            block, read = self._file.read(_BLOCK), self._next_block
            self._next_block += 1
            if read < _KEPT // _BLOCK:
                self._start[read] = block
            else:
                self._latest.append((read, block))
            if read == number or not block:
                return block

    def tables(self, wanted: re.Pattern[bytes]) -> LibraryTables:
        """The tables as the loader finds them, through the dynamic section near the end of the file."""
        if not self.is_elf:
            return LibraryTables()
        entries, symbols, strings = self.raw_tables()
        needed = [_name(strings, value) for tag, value in entries if tag == _DT_NEEDED]
        return _tables(needed, symbols, strings, wanted)

    def raw_tables(self) -> tuple[list[tuple[int, int]], bytes, bytes]:
        """The entries of the dynamic section, the symbols, and the strings that hold their names."""
        table, size, count = struct.unpack("<Q14xHH", self.at(32, 26))
        headers = self.at(table, size * count)
        segments = [struct.unpack_from("<I4xQQ8xQ", headers, size * number) for number in range(count)]

        def offset_of(address: int) -> int:
            for kind, offset, start, length in segments:
                if kind == _PT_LOAD and start <= address < start + length:
                    return int(offset + address - start)
            raise ValueError("a table lies outside the library")

        dynamic = next((segment for segment in segments if segment[0] == _PT_DYNAMIC), None)
        if not dynamic:
            return [], b"", b""
        entries = []
        for tag, value in struct.iter_unpack("<qQ", self.at(dynamic[1], min(dynamic[3], 1 << 16) // 16 * 16)):
            if not tag:
                break
            entries.append((tag, value))
        values = dict(entries)
        if not {_DT_STRTAB, _DT_STRSZ, _DT_SYMTAB} <= values.keys():
            raise ValueError("it has no table of symbols")
        strings = self.at(offset_of(values[_DT_STRTAB]), values[_DT_STRSZ])
        count = self._count_by_sections()
        if count is None and _DT_HASH in values:
            (count,) = struct.unpack("<4xI", self.at(offset_of(values[_DT_HASH]), 8))
        if count is None:
            count = self._count_by_gnu_hash(offset_of(values.get(_DT_GNU_HASH, -1)))
        return entries, self.at(offset_of(values[_DT_SYMTAB]), count * _SYMBOL.size), strings

    def _count_by_sections(self) -> int | None:
        """The number of symbols, where the section headers at the very end are cheap to read."""
        if self._is_stream:
            return None
        table, size, count = struct.unpack("<Q10xHH", self.at(40, 22))
        headers = self.at(table, size * count)
        for number in range(count):
            kind, length = struct.unpack_from("<4xI24xQ", headers, size * number)
            if kind == 11:
                return int(length // _SYMBOL.size)
        return None

    def _count_by_gnu_hash(self, offset: int) -> int:
        buckets, first_hashed, bloom_words = struct.unpack("<III", self.at(offset, 12))
        offset += 16 + 8 * bloom_words
        last = max((start for (start,) in struct.iter_unpack("<I", self.at(offset, 4 * buckets))), default=0)
        if last < first_hashed:
            return int(first_hashed)
        chain = self.at(offset + 4 * buckets + 4 * (last - first_hashed), 1 << 14)
        for place, lowest_byte in enumerate(chain[::4]):
            if lowest_byte & 1:  # it marks the end of a chain
                return int(last + place + 1)
        raise ValueError("its hash table has no end")

    def tables_at_start(self, wanted: re.Pattern[bytes]) -> LibraryTables | None:
        """The tables where the GNU linker puts them: hash table, symbols and strings, after the headers.

        None if they are not there, as after patchelf has moved them.
        """
        if not self.is_elf:
            return LibraryTables()
        table, size, count = struct.unpack("<Q14xHH", self.at(32, 26))
        if table != 64:
            return None
        offset = table + size * count
        for number in range(count):
            kind, start, length = struct.unpack("<I4xQ16xQ", self.at(table + size * number, 40))
            if kind == 4 and start < 1 << 12:  # a note
                offset = max(offset, start + length)
        offset = _aligned(offset)
        buckets, chains = struct.unpack("<II", self.at(offset, 8))
        after_older_hash_table = _aligned(offset + 8 + 4 * (buckets + chains))
        for start in (offset, after_older_hash_table):
            with suppress(ValueError, struct.error):
                return self._tables_after(self._near_start(start), wanted)
        return None

    def _tables_after(self, offset: int, wanted: re.Pattern[bytes]) -> LibraryTables:
        buckets, first_hashed, bloom_words, shift = struct.unpack("<IIII", self.at(offset, 16))
        if bloom_words.bit_count() != 1 or not 0 < shift < 32:
            raise ValueError("no hash table follows the headers")
        chains = self._near_start(offset + 16 + 8 * bloom_words + 4 * buckets)
        count = self._count_by_gnu_hash(offset)
        start = self._near_start(_aligned(chains + 4 * (count - first_hashed)))
        strings_start = self._near_start(start + count * _SYMBOL.size)
        symbols = self.at(start, count * _SYMBOL.size)
        if not symbols.startswith(bytes(_SYMBOL.size)) or self.at(strings_start, 1) != b"\0":
            raise ValueError("no symbols and strings follow the hash table")
        last_name = max(name for name, _, _ in _SYMBOL.iter_unpack(symbols))
        self._near_start(strings_start + last_name)
        strings = self.at(strings_start, last_name + 2 * _LONGEST_NAME)
        strings = strings[: strings.find(b"\0\0", last_name) + 1]
        needed = _LIBRARY_NAME.findall(strings)
        if not needed or not re.fullmatch(rb"[\0 -~]*", strings):
            raise ValueError("the strings have been moved")
        return _tables(needed, symbols, strings, wanted)

    @staticmethod
    def _near_start(offset: int) -> int:
        if offset > _KEPT:
            raise ValueError("a table is not near the start")
        return offset


def _aligned(offset: int) -> int:
    return (offset + 7) // 8 * 8


def _name(strings: bytes, start: int) -> bytes:
    return strings[start : strings.index(b"\0", start, start + _LONGEST_NAME)]


def _tables(needed: list[bytes], symbols: bytes, strings: bytes, wanted: re.Pattern[bytes]) -> LibraryTables:
    undefined, defined, total = [], [], 0
    for start, info, section in _SYMBOL.iter_unpack(symbols):
        if wanted.match(strings, start, start + _LONGEST_NAME):
            name = _name(strings, start).decode(errors="replace")
            if (total := total + len(name)) > LARGEST_TABLE:
                raise ValueError(f"its symbols are over the limit of {LARGEST_TABLE >> 20} MiB")
            if section:
                defined.append(name)
            elif info >> 4 == _GLOBAL:
                undefined.append(name)
    names = tuple(name.decode(errors="replace") for name in needed)
    return LibraryTables(names, tuple(undefined), tuple(defined))


def texts_in(file: IO[bytes], texts: tuple[bytes, ...], enough: bytes) -> set[bytes]:
    """Those of `texts` that a file holds, up to the block in which `enough` is."""
    found: set[bytes] = set()
    overlap = b""
    while enough not in found and (block := file.read(_BLOCK)):
        block = overlap + block
        found.update(text for text in texts if text in block)
        overlap = block[-256:]
    return found
