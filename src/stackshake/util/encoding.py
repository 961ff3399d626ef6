"""The encoding of a user's file."""

# Left to choose among all that it knows, the library misreads short Chinese reports.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "gb18030", "cp1252"]


def encoding_of(data: bytes) -> str:
    import charset_normalizer  # slow to import, and text on a command line does without it

    plain = data.replace(b"\x1b", b" ")  # the library would count colour codes as noise
    guess = charset_normalizer.from_bytes(plain, cp_isolation=_ENCODINGS, threshold=1.0).best()
    return guess.encoding if guess else "utf_8"
