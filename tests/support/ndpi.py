"""Synthetic NDPI slides."""

import re
import struct

import numpy as np

from .pixels import jpeg

ASCII, SHORT, LONG, RATIONAL, SIGNED, REAL = 2, 3, 4, 5, 9, 11
PACKING = {SHORT: "<u2", LONG: "<u4", RATIONAL: "<u4", SIGNED: "<i4", REAL: "<f4"}


def page(pixels, lens, *, interval=0, subsampling=0, focus=0, starts=True, tags=None):
    """A JPEG and its tags. `interval` is the width of a restart interval, in pixels."""
    height, width, _ = pixels.shape
    blocks = interval // (16 if subsampling else 8)
    stream = jpeg(pixels, subsampling=subsampling, restart_marker_blocks=blocks)
    own = {
        256: (LONG, [width]),
        257: (LONG, [height]),
        258: (SHORT, [8, 8, 8]),
        259: (SHORT, [7]),
        262: (SHORT, [6]),
        271: (ASCII, "Hamamatsu"),
        277: (SHORT, [3]),
        278: (LONG, [height]),
        282: (RATIONAL, [1000 * abs(lens), 1]),
        283: (RATIONAL, [1000 * abs(lens), 1]),
        296: (SHORT, [3]),
        65420: (SHORT, [1]),
        65421: (REAL, [lens]),
        65424: (SIGNED, [focus]),
    }
    if interval and starts:
        scan = stream.index(b"\xff\xda") + 14
        markers = re.compile(b"\xff[\xd0-\xd7]").finditer(stream, scan)
        own[65426] = LONG, [scan, *(marker.end() for marker in markers)]
    return stream, {tag: value for tag, value in (own | (tags or {})).items() if value}


def write_ndpi_pages(path, pages, start=12):
    """Everything but the header is written from offset `start`, so the file may be sparse."""
    with open(path, "wb") as file:
        file.write(b"II*\0")
        end, link = start, 4

        def put(data):
            nonlocal end
            at = file.seek(end + end % 2)
            end = at + file.write(data)
            return at

        def entry(tag, kind, values):
            is_text = kind == ASCII
            data = values.encode() + b"\0" if is_text else np.array(values, PACKING[kind]).tobytes()
            count = len(data) if is_text else len(values) // (2 if kind == RATIONAL else 1)
            return tag, kind, count, put(data) if len(data) > 4 else int.from_bytes(data, "little")

        for stream, tags in pages:
            entries = [(273, LONG, 1, put(stream)), (279, LONG, 1, len(stream))]
            entries = sorted(entries + [entry(tag, *value) for tag, value in tags.items()])
            low = b"".join(struct.pack("<HHII", *head, value % 2**32) for *head, value in entries)
            high = b"".join(struct.pack("<I", value >> 32) for *_, value in entries)
            at = put(struct.pack("<H", len(entries)) + low + bytes(8) + high)
            file.seek(link)
            file.write(struct.pack("<Q", at))
            link = at + 2 + len(low)
    return path


def write_ndpi(path, pixels, steps=(1, 4), interval=256, start=12, **options):
    pages = [
        page(pixels[::step, ::step], 40 / step, interval=interval // step, **options)
        for step in steps
    ]
    return write_ndpi_pages(path, pages, start)
