"""Multiplex fluorescence images, in the layouts in which people store them."""

import numpy as np
import tifffile
import zarr

from .ome_zarr import write_image
from .pixels import DEFLATE, picture

MARKERS = ["DAPI", "CD3", "CD8", "PanCK", "α-SMA"]


def markers(width=300, height=200, channels=5, dtype="uint16"):
    return picture(width, height, channels, dtype)


def write_ome(path, pixels, names=MARKERS, tile=(64, 64), **options):
    """An OME-TIFF of 0.5 mpp with a page for each channel."""
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    metadata |= {"Channel": {"Name": list(names)}} if names else {}
    planes = np.moveaxis(pixels, -1, 0)
    options = DEFLATE | {"photometric": "minisblack", "ome": True} | options
    tifffile.imwrite(path, planes, tile=tile, metadata=metadata, **options)
    return path


def write_samples(path, pixels, planarconfig):
    """A plain TIFF whose one page has all the channels."""
    values = pixels if planarconfig == "contig" else np.moveaxis(pixels, -1, 0)
    options = {"photometric": "minisblack", "planarconfig": planarconfig, "tile": (64, 64)}
    tifffile.imwrite(path, values, **options, **DEFLATE)
    return path


def write_qptiff(path, pixels, names=MARKERS):
    """As PhenoCycler writes it: the names are those of filters, and repeat."""
    with tifffile.TiffWriter(path) as file:
        for channel, name in enumerate(names):
            labels = f"<Name>Cy5</Name><Biomarker>{name}</Biomarker>"
            labels = labels if channel else f"<Name>{name}</Name><Biomarker/>"
            root = "PerkinElmer-QPI-ImageDescription"
            text = f"<{root}><ImageType>FullResolution</ImageType>{labels}</{root}>"
            file.write(
                pixels[..., channel], tile=(64, 64), description=text.encode(), metadata=None
            )
    return path


def write_zarr(path, pixels, names=MARKERS, per_chunk=1):
    write_image(path, np.moveaxis(pixels, -1, 0), "cyx", chunks=(per_chunk, 64, 64))
    group = zarr.open_group(path)
    omero = {"channels": [{"label": name} for name in names]}
    group.attrs["ome"] = group.attrs["ome"] | {"omero": omero}
    return path


def write_files(folder, pixels, names=MARKERS, uuid="urn:uuid:{}"):
    """An OME-TIFF with a file for each channel, and a second level, as Xenium writes it."""
    folder.mkdir(exist_ok=True)
    paths = [folder / f"morphology_{channel}.ome.tif" for channel in range(len(names))]
    body = "".join(f'<Channel Name="{name}" SamplesPerPixel="1"/>' for name in names)
    for channel, path in enumerate(paths):
        link = f'<UUID FileName="{path.name}">{uuid.format(channel)}</UUID>'
        body += f'<TiffData FirstC="{channel}" PlaneCount="1">{link}</TiffData>'
    height, width, count = pixels.shape
    sizes = f'SizeX="{width}" SizeY="{height}" SizeC="{count}" SizeZ="1" SizeT="1"'
    image = f'<Image><Pixels DimensionOrder="XYZCT" {sizes}>{body}</Pixels></Image>'
    for channel, path in enumerate(paths):
        text = f'<?xml version="1.0"?><OME UUID="{uuid.format(channel)}">{image}</OME>'
        options = {"tile": (64, 64), "metadata": None, **DEFLATE}
        with tifffile.TiffWriter(path, ome=False) as file:
            file.write(pixels[..., channel], description=text.encode(), subifds=1, **options)
            file.write(pixels[::2, ::2, channel], subfiletype=1, **options)
    return paths
