"""MIRAX slides as scanners write them: divided photos, a table of positions and paged indexes."""

import io
import struct
import zlib
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from .pixels import picture

SLIDE_ID = "0123456789ABCDEF0123456789ABCDEF"
TABLES = {
    "plain": ("VIMSLIDE_POSITION_BUFFER", "default"),
    "deflate": ("StitchingIntensityLayer", "StitchingIntensityLevel"),
}
ASSOCIATED = {"SlideBarcode": "BARCODE", "SlideThumbnail": "THUMBNAIL", "SlidePreview": "PREVIEW"}


def encoded(pixels, kind):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind.removesuffix("24"))
    return stream.getvalue()


@dataclass
class Scan:
    """The parameters of a slide. Its images are unrelated pictures, so any misplacement shows."""

    photos: tuple = (5, 4)
    divisions: int = 2
    image: tuple = (43, 36)
    overlap: tuple = (9, 6)
    table: str | None = "plain"
    # The most pixels by which a photo in the table is off its nominal place.
    jitter: int = 4
    # The share of photos that were taken.
    scanned: float = 0.8
    levels: int = 5
    # The number of finest levels that were dropped when the slide was saved.
    dropped: int = 0
    kind: str = "JPEG"
    page_entries: int = 7
    is_shuffled: bool = False
    seed: int = 0
    # Values to put in Slidedat.ini, by "SECTION.KEY". None removes the key.
    changes: dict = field(default_factory=dict)

    def write(self, path):
        rng = np.random.default_rng(self.seed)
        taken = rng.random(self.photos[::-1]) < self.scanned
        taken[1 % len(taken), 0] = True
        # Each level has a data file of its own, and the last file has everything else.
        files = [bytearray(b"01.02" + SLIDE_ID.encode()) for _ in range(self.levels + 1)]

        def store(number, data):
            files[number] += data
            return len(files[number]) - len(data), len(data), number

        lists = [self._level(level, taken, rng, store) for level in range(self.levels)]
        layers = {"Scan data layer": [f"ScanDataLayer_{name}" for name in ASSOCIATED]}
        extras = [encoded(picture(40 + 9 * n, 30, seed=n), "JPEG") for n in range(3)]
        if self.table:
            layer, value = TABLES[self.table]
            layers[layer] = [value]
            table = self._positions(taken, rng)
            extras.append(zlib.compress(table) if self.table == "deflate" else table)
        lists += [[(0, 0, *store(self.levels, data))] for data in extras]

        folder = path.with_suffix("")
        folder.mkdir(parents=True)
        for number, data in enumerate(files):
            (folder / f"Data{number:04}.dat").write_bytes(data)
        (folder / "Index.dat").write_bytes(self._index(lists))
        (folder / "Slidedat.ini").write_bytes(self._settings(layers).encode())
        path.write_bytes(extras[0])
        return path

    def _level(self, level, taken, rng, store):
        step = 2 ** (level + self.dropped)
        present = taken.repeat(self.divisions, 0).repeat(self.divisions, 1)
        rows, columns = present.shape
        cells = [(y, x) for y in range(0, rows, step) for x in range(0, columns, step)]
        cells = [(y, x) for y, x in cells if present[y : y + step, x : x + step].any()]
        # Scanners list images in blocks, not in rows.
        cells.sort(key=lambda cell: (cell[0] // (4 * step), cell[1] // (4 * step)))
        if self.is_shuffled:
            rng.shuffle(cells)
        pictures = [encoded(picture(*self.image, seed=level * 9 + n), self.kind) for n in range(9)]
        places = [store(level, data) for data in pictures]
        return [(y * columns + x, *places[rng.integers(9)]) for y, x in cells]

    def _positions(self, taken, rng):
        table = np.zeros(taken.shape, [("flag", "u1"), ("x", "<i4"), ("y", "<i4")])
        for axis, (name, index) in enumerate(zip("xy", np.indices(taken.shape)[::-1], strict=True)):
            pitch = self.image[axis] * self.divisions / 2**self.dropped - self.overlap[axis]
            jitter = rng.integers(-self.jitter, self.jitter + 1, taken.shape)
            table[name] = np.where(taken, index * pitch + jitter, 0)
        table["flag"] = taken
        return table.tobytes()

    def _index(self, lists):
        start = 5 + len(SLIDE_ID) + 8
        index = bytearray(b"01.02" + SLIDE_ID.encode())
        index += struct.pack("<2i", start, start + 4 * self.levels) + bytes(4 * len(lists))
        for number, entries in enumerate(lists):
            link = start + 4 * number
            starts = range(0, len(entries), self.page_entries)
            # A list starts with an empty page, and each page links to the next.
            for page in [[], *(entries[at : at + self.page_entries] for at in starts)]:
                struct.pack_into("<i", index, link, len(index))
                link = len(index) + 4
                index += struct.pack("<2i", len(page), 0) + np.array(page, "<i4").tobytes()
        return index

    def _settings(self, layers):
        values = {
            "GENERAL.SLIDE_VERSION": "01.02",
            "GENERAL.SLIDE_ID": SLIDE_ID,
            "GENERAL.IMAGENUMBER_X": self.photos[0] * self.divisions,
            "GENERAL.IMAGENUMBER_Y": self.photos[1] * self.divisions,
            "GENERAL.OBJECTIVE_MAGNIFICATION": 20,
            "GENERAL.CameraImageDivisionsPerSide": self.divisions,
            "HIERARCHICAL.INDEXFILE": "Index.dat",
            "HIERARCHICAL.HIER_COUNT": 1,
            "HIERARCHICAL.HIER_0_NAME": "Slide zoom level",
            "HIERARCHICAL.HIER_0_COUNT": self.levels,
            "HIERARCHICAL.NONHIER_COUNT": len(layers),
            "DATAFILE.FILE_COUNT": self.levels + 1,
        }
        values |= {f"DATAFILE.FILE_{n}": f"Data{n:04}.dat" for n in range(self.levels + 1)}
        for number, (layer, names) in enumerate(layers.items()):
            prefix = f"HIERARCHICAL.NONHIER_{number}"
            values |= {f"{prefix}_NAME": layer, f"{prefix}_COUNT": len(names)}
            for at, name in enumerate(names):
                values |= {f"{prefix}_VAL_{at}": name, f"{prefix}_VAL_{at}_SECTION": name}
        for name, key in ASSOCIATED.items():
            values[f"ScanDataLayer_{name}.{key}_IMAGE_TYPE"] = "JPEG"
        for level in range(self.levels):
            values[f"HIERARCHICAL.HIER_0_VAL_{level}_SECTION"] = f"ZOOM_{level}"
            section = {
                "IMAGE_FORMAT": self.kind,
                "IMAGE_CONCAT_FACTOR": 1 if level else self.dropped,
                "IMAGE_FILL_COLOR_BGR": 0xFAF0E6,
                "DIGITIZER_WIDTH": self.image[0],
                "DIGITIZER_HEIGHT": self.image[1],
            }
            for axis, overlap in zip("XY", self.overlap, strict=True):
                section[f"OVERLAP_{axis}"] = overlap / 2**level
                section[f"MICROMETER_PER_PIXEL_{axis}"] = 0.2325 * 2**level
            values |= {f"ZOOM_{level}.{key}": value for key, value in section.items()}
        sections = {}
        for name, value in (values | self.changes).items():
            section, key = name.split(".", 1)
            if value is not None:
                sections.setdefault(section, []).append(f"{key} = {value}\r\n")
        return "".join(f"[{name}]\r\n" + "".join(lines) for name, lines in sections.items())
