"""Synthetic Philips slides."""

import base64

from .pixels import YCBCR_JPEG, jpeg, padded, reduced, write_pages


def attribute(name, body, kind="IString"):
    tag = f'Name="{name}" Group="0x301D" Element="0x1000" PMSVR="{kind}"'
    return f"<Attribute {tag}>{body}</Attribute>"


def objects(name, kind, bodies):
    items = "".join(f'<DataObject ObjectType="{kind}">{body}</DataObject>' for body in bodies)
    return attribute(name, f"<Array>{items}</Array>", "IDataObjectArray")


def spacing(down, across=None):
    return attribute("DICOM_PIXEL_SPACING", f"&quot;{down}&quot; &quot;{across or down}&quot;")


def description(spacings, embedded=None, more=""):
    """The XML description. `embedded` maps image types, such as LABELIMAGE, to their pixels."""
    image = attribute("PIM_DP_IMAGE_TYPE", "WSI") + more + spacings[0]
    image += objects("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", spacings)
    others = [
        attribute("PIM_DP_IMAGE_TYPE", kind)
        + attribute("PIM_DP_IMAGE_DATA", base64.encodebytes(jpeg(pixels)).decode())
        for kind, pixels in (embedded or {}).items()
    ]
    images = objects("PIM_DP_SCANNED_IMAGES", "DPScannedImage", [*others, image])
    maker = attribute("DICOM_MANUFACTURER", "PHILIPS")
    return f'<?xml version="1.0"?><DataObject ObjectType="DPUfsImport">{maker}{images}</DataObject>'


def write_philips(path, pixels, tile=128, codec=YCBCR_JPEG, text=None, after=()):
    """Write three levels, each half the size of the one before, and padded to whole tiles."""
    text = text or description([spacing(0.00025 * 2**n) for n in range(3)])
    first, *rest = (padded(pixels[:: 2**n, :: 2**n], tile, 255) for n in range(3))
    pages = [(first, {"description": text}), *map(reduced, rest), *after]
    return write_pages(path, pages, tile, software="Philips DP v1.0", **codec)
