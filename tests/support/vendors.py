"""Small slides in formats that OpenSlide reads for us."""

import configparser
import io
import struct

import numpy as np
from PIL import Image

from .pixels import YCBCR_JPEG, padded, reduced, shrunk, write_pages

LEVELS = 3


def write_scn(path, pixels):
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
    levels = [shrunk(pixels, step) for step in steps]
    return write_pages(path, levels, 128, description=text, **YCBCR_JPEG)


def write_philips(path, pixels, tile=128):
    """Each level is half the last, and is padded to whole tiles."""

    def attribute(name, body, kind="IString"):
        tag = f'Name="{name}" Group="0x301D" Element="0x1000" PMSVR="{kind}"'
        return f"<Attribute {tag}>{body}</Attribute>"

    def objects(name, kind, bodies):
        items = "".join(f'<DataObject ObjectType="{kind}">{body}</DataObject>' for body in bodies)
        return attribute(name, f"<Array>{items}</Array>", "IDataObjectArray")

    spacings = [
        attribute("DICOM_PIXEL_SPACING", '"{0}" "{0}"'.format(0.00025 * 2**n))
        for n in range(LEVELS)
    ]
    image = attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacings[0]
    image += objects("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", spacings)
    images = objects("PIM_DP_SCANNED_IMAGES", "DPScannedImage", [image])
    text = f'<?xml version="1.0"?><DataObject ObjectType="DPUfsImport">{images}</DataObject>'
    first, *rest = (padded(pixels[:: 2**n, :: 2**n], tile, 255) for n in range(LEVELS))
    pages = [(first, {"description": text}), *map(reduced, rest)]
    return write_pages(path, pages, tile, software="Philips DP v1.0", **YCBCR_JPEG)


def _jpeg(pixels):
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, "JPEG", quality=90)
    return out.getvalue()


def _mrxs_settings(photos, side, overlap):
    sections = {
        "GENERAL": {
            "SLIDE_ID": "id",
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
            "HIER_0_COUNT": LEVELS,
        },
    }
    for level in range(LEVELS):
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


def write_mrxs(path, pixels, photos=4, overlap=9):
    """MIRAX: `pixels` is cut into a square of photos, which overlap once they are placed."""
    side = len(pixels) // photos
    folder = path.with_suffix("")
    folder.mkdir()
    with open(folder / "Slidedat.ini", "w") as file:
        _mrxs_settings(photos, side, overlap).write(file, space_around_delimiters=False)

    # The version and the slide's id, two tables' places, and the table of levels.
    index = bytearray(b"01.02id" + struct.pack("<2i", 15, 0) + bytes(4 * LEVELS))
    data = bytearray()
    for level in range(LEVELS):
        step = 2**level
        count = photos // step
        struct.pack_into("<i", index, 15 + 4 * level, len(index))
        # An empty page that leads to the full one.
        index += struct.pack("<4i", 0, len(index) + 8, count**2, 0)
        for row, column in np.ndindex(count, count):
            photo = _jpeg(shrunk(pixels, step)[row * side :, column * side :][:side, :side])
            index += struct.pack("<4i", (row * photos + column) * step, len(data), len(photo), 0)
            data += photo
    (folder / "Index.dat").write_bytes(index)
    (folder / "Data0000.dat").write_bytes(data)
    path.write_bytes(_jpeg(pixels[::8, ::8]))
    return path
