"""Small slides in the formats that tilecache reads through OpenSlide."""

import configparser
import shutil
import struct

import numpy as np

from .pixels import YCBCR_JPEG, jpeg, shrunk, write_pages


def write_scn(path, pixels, tile=128, **options):
    """Leica: one scanned image, a little inside its collection. A pixel is 500 nm."""
    height, width, _ = pixels.shape
    steps = (1, 4)
    dimensions = "".join(
        f'<dimension sizeX="{width // step}" sizeY="{height // step}" r="{n}" ifd="{n}"/>'
        for n, step in enumerate(steps)
    )
    text = f"""<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
      <collection sizeX="{(width + 200) * 500}" sizeY="{(height + 200) * 500}"><image>
        <pixels>{dimensions}</pixels>
        <view sizeX="{width * 500}" sizeY="{height * 500}" offsetX="21500" offsetY="9000"/>
        <scanSettings>
          <objectiveSettings><objective>20</objective></objectiveSettings>
          <illuminationSettings>
            <illuminationSource>brightfield</illuminationSource>
          </illuminationSettings>
        </scanSettings>
      </image></collection></scn>"""
    levels = [shrunk(pixels[: height // n * n, : width // n * n], n) for n in steps]
    return write_pages(path, levels, tile, description=text, **YCBCR_JPEG, **options)


def _mrxs_settings(photos, side, overlap, levels):
    sections = {
        "GENERAL": {
            "SLIDE_ID": "id",
            "SLIDE_VERSION": "1.9",
            "IMAGENUMBER_X": photos,
            "IMAGENUMBER_Y": photos,
            "OBJECTIVE_MAGNIFICATION": 20,
        },
        "DATAFILE": {"FILE_COUNT": 1, "FILE_0": "Data0000.dat"},
        "HIERARCHICAL": {
            "INDEXFILE": "Index.dat",
            "HIER_COUNT": 1,
            "NONHIER_COUNT": 0,
            "HIER_0_NAME": "Slide zoom level",
            "HIER_0_COUNT": levels,
        },
    }
    for level in range(levels):
        sections["HIERARCHICAL"][f"HIER_0_VAL_{level}_SECTION"] = f"ZOOM_{level}"
        sections[f"ZOOM_{level}"] = {
            "IMAGE_FORMAT": "JPEG",
            "IMAGE_CONCAT_FACTOR": int(level > 0),
            "IMAGE_FILL_COLOR_BGR": 0xFFFFFF,
            "DIGITIZER_WIDTH": side,
            "DIGITIZER_HEIGHT": side,
            **{f"OVERLAP_{axis}": overlap / 2**level for axis in "XY"},
            **{f"MICROMETER_PER_PIXEL_{axis}": 2**level / 4 for axis in "XY"},
        }
    settings = configparser.ConfigParser()
    settings.optionxform = str
    settings.read_dict(sections)
    return settings


def write_mrxs(path, pixels, photos=4, overlap=9, repeats=1):
    """MIRAX: `pixels` is cut into a square of photos, which overlap once they are placed.

    That square is there `repeats` times along each side, at no cost in data.
    """
    side, across = len(pixels) // photos, photos * repeats
    levels = across.bit_length()
    folder = path.with_suffix("")
    folder.mkdir()
    with open(folder / "Slidedat.ini", "w") as file:
        _mrxs_settings(across, side, overlap, levels).write(file, space_around_delimiters=False)

    # Index.dat starts with the version, the slide's id, two table offsets and the level table.
    index = bytearray(b"01.02id" + struct.pack("<2i", 15, 0) + bytes(4 * levels))
    data = bytearray()
    for level in range(levels):
        step = 2**level
        count = across // step
        struct.pack_into("<i", index, 15 + 4 * level, len(index))
        # Each list of records starts with an empty page, which links to the full one.
        index += struct.pack("<4i", 0, len(index) + 8, count**2, 0)
        sheet, spans = np.tile(shrunk(pixels, step), (step, step, 1)), {}
        for row, column in np.ndindex(photos, photos):
            photo = jpeg(sheet[row * side :, column * side :][:side, :side])
            spans[row, column] = len(data), len(photo)
            data += photo
        for row, column in np.ndindex(count, count):
            span = spans[row % photos, column % photos]
            index += struct.pack("<4i", (row * across + column) * step, *span, 0)
    (folder / "Index.dat").write_bytes(index)
    (folder / "Data0000.dat").write_bytes(data)
    path.write_bytes(jpeg(pixels[::8, ::8]))
    return path


def write_bif(path, pixels, tile=128, overlap=5):
    """Ventana: one area of tiles that overlap. They are numbered in a snake from the lower left."""
    rows, columns = (-(-side // tile) for side in pixels.shape[:2])
    numbers = np.arange(1, rows * columns + 1).reshape(rows, columns)
    numbers[1::2] = numbers[1::2, ::-1]
    joints = "".join(
        f'<TileJointInfo FlagJoined="1" Confidence="100" Direction="{direction}" Tile1="{first}" '
        f'Tile2="{second}" OverlapX="{across}" OverlapY="{down}"/>'
        for direction, firsts, seconds, across, down in [
            ("RIGHT", numbers[:, :-1], numbers[:, 1:], overlap, 0),
            ("UP", numbers[:-1], numbers[1:], 0, overlap),
        ]
        for first, second in zip(firsts.flat, seconds.flat, strict=True)
    )
    stitching = f"""<EncodeInfo Ver="2"><SlideStitchInfo>
      <ImageInfo AOIScanned="1" Width="{tile}" Height="{tile}" NumRows="{rows}" NumCols="{columns}"
        Pos-X="0" Pos-Y="0">{joints}</ImageInfo></SlideStitchInfo>
      <AoiOrigin><AOI0 OriginX="0" OriginY="0"/></AoiOrigin></EncodeInfo>"""

    def page(pixels, description, xml=""):
        tags = [(700, "B", len(xml), xml.encode())] if xml else []
        return pixels, {"description": description, "extratags": tags}

    pages = [
        page(pixels[::8, ::8], "Label Image", '<iScan Magnification="40" ScanRes="0.25"/>'),
        page(pixels, "level=0 mag=40 quality=85", stitching),
        page(pixels[::2, ::2], "level=1 mag=20 quality=85"),
    ]
    pages[0][1]["tile"] = None
    return write_pages(path, pages, tile, **YCBCR_JPEG)


def linked(path, count):
    """Make `count` MIRAX slides that share their data files through links."""
    paths = [shutil.copy(path, path.with_stem(f"copy-{number}")) for number in range(count)]
    for copy in paths:
        copy.with_suffix("").symlink_to(path.with_suffix(""))
    return paths
