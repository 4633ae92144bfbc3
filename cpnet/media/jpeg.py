"""Finds damage in a JPEG. Pillow paints over what libjpeg merely warns of, and the people there would go missing."""

import math
import re

import simplejpeg

from cpnet.errors import UnreadableError, describe

# Many cameras leave a few spare bytes. More than this within a scan means that the decoder lost its place.
PADDING_BYTES = 64
MARKER, RESTART, END = re.compile(rb"\xff([^\x00\xff])"), re.compile(rb"\xff[\xd0-\xd7]"), b"\xff\xd9"
SEQUENTIAL_FRAMES, SCAN, RESTART_INTERVAL, FIRST_METADATA = {0xC0, 0xC1}, 0xDA, 0xDD, 0xE0
EVERY_COEFFICIENT = b"\x00\x3f\x00"


def verify_jpeg(data: bytes, cmyk: bool) -> None:
    """Raise UnreadableError if the JPEG is damaged.

    libjpeg stops at its first warning, so harmless causes are taken away first, or they would hide the others.
    """
    header, scans = _plain_header(data)
    try:
        plain = b"".join([data[:2], *(segment for _, segment in header), scans])
        simplejpeg.decode_jpeg(plain, "CMYK" if cmyk else "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        spare = re.search(r"(\d+) extraneous bytes", str(error))
        if not (spare and int(spare[1]) <= PADDING_BYTES) and re.search("Corrupt JPEG|Premature end", str(error)):
            raise UnreadableError(f"damaged or truncated picture: {describe(error)}") from None
        if len(RESTART.findall(scans.partition(END)[0])) < _restarts_due(dict(header)):
            raise UnreadableError("damaged or truncated picture: part of it is missing") from None


def _plain_header(data: bytes) -> tuple[list[tuple[int, bytes]], bytes]:
    """The segments that decoding needs, with their markers, and all that follows them."""
    header: list[tuple[int, bytes]] = []
    end = 2
    while found := MARKER.search(data, end):
        marker, end = ord(found[1]), found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        segment = data[found.start() : end]
        if marker == SCAN:
            # Some cameras write zeros here, which sequential decoding ignores.
            sequential = SEQUENTIAL_FRAMES & dict(header).keys()
            header.append((marker, segment[:-3] + EVERY_COEFFICIENT if sequential else segment))
            break
        if marker < FIRST_METADATA:
            header.append((marker, segment))
    return header, data[end:]


def _restarts_due(header: dict[int, bytes]) -> int:
    interval = int.from_bytes(header.get(RESTART_INTERVAL, b"")[4:])
    frame = next((header[marker] for marker in SEQUENTIAL_FRAMES if marker in header), None)
    if not (interval and frame):
        return 0
    height, width, samplings = int.from_bytes(frame[5:7]), int.from_bytes(frame[7:9]), frame[11::3]
    across, down = max(both >> 4 for both in samplings), max(both & 15 for both in samplings)
    return math.ceil(math.ceil(width / (8 * across)) * math.ceil(height / (8 * down)) / interval) - 1
