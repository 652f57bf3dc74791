"""Synthetic DICOM slides."""

import struct

import numpy as np
from pydicom import Dataset, FileMetaDataset, encaps, uid

from .pixels import jpeg, jpeg2000, padded

# Each codec's transfer syntax, photometric interpretation and frame encoder.
CODECS = {
    "jpeg": (uid.JPEGBaseline8Bit, "YBR_FULL_422", lambda tile: jpeg(tile, subsampling=1)),
    "rgb jpeg": (uid.JPEGBaseline8Bit, "RGB", lambda tile: jpeg(tile, keep_rgb=True)),
    "jpeg 2000": (uid.JPEG2000, "YBR_ICT", lambda tile: jpeg2000(tile, level=40, reversible=False)),
    "lossless": (uid.JPEG2000Lossless, "RGB", lambda tile: jpeg2000(tile, mct=False)),
    "plain": (uid.ExplicitVRLittleEndian, "RGB", np.ndarray.tobytes),
    "implicit": (uid.ImplicitVRLittleEndian, "RGB", np.ndarray.tobytes),
}


def item(**values):
    made = Dataset()
    made.update(values)
    return made


def frames_of(planes, tile):
    """Map each (plane, row, column) to its frame's pixels, in TILED_FULL order."""
    return {
        (plane, y // tile, x // tile): np.ascontiguousarray(pixels[y : y + tile, x : x + tile])
        for plane, pixels in enumerate(padded(each, tile) for each in planes)
        for y in range(0, pixels.shape[0], tile)
        for x in range(0, pixels.shape[1], tile)
    }


def position(plane, row, column, tile):
    place = item(
        XOffsetInSlideCoordinateSystem=column,
        YOffsetInSlideCoordinateSystem=row,
        ZOffsetInSlideCoordinateSystem=plane / 2 - 1,
        ColumnPositionInTotalImagePixelMatrix=column * tile + 1,
        RowPositionInTotalImagePixelMatrix=row * tile + 1,
    )
    return item(PlanePositionSlideSequence=[place])


def set_pixels(image, frames, table, fragments):
    if not image.file_meta.TransferSyntaxUID.is_compressed:
        image.PixelData = b"".join(frames)
        image["PixelData"].VR = "OB"
        return
    if table == "extended":
        image.PixelData, offsets, lengths = encaps.encapsulate_extended(frames)
        image.ExtendedOffsetTable, image.ExtendedOffsetTableLengths = offsets, lengths
    else:
        image.PixelData = encaps.encapsulate(frames, fragments, has_bot=table == "basic")
    image["PixelData"].VR, image["PixelData"].is_undefined_length = "OB", True


def add_tiff_tags(path, frames, size, tile):
    """Make the file a TIFF too, as the Imaging Data Commons does, in the trailing padding."""
    data = bytearray(path.read_bytes())
    offsets, at = [], data.index(b"\xe0\x7f\x10\x00OB")
    for frame in frames:
        at = data.index(frame, at + 1)
        offsets.append(at)
    start = len(data) + 12
    tables = np.array([offsets, [len(frame) for frame in frames]], "<u4")
    values = {256: size[0], 257: size[1], 259: 7, 262: 6, 277: 3, 322: tile, 323: tile}
    entries = [(tag, 4, 1, value) for tag, value in values.items()]
    for tag, table, place in zip((324, 325), tables, (0, tables[0].nbytes), strict=True):
        entries.append((tag, 4, len(table), start + place if len(table) > 1 else table[0]))
    directory = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    padding = tables.tobytes() + struct.pack("<H", len(entries)) + directory + bytes(4)
    data[:8] = b"II*\0" + struct.pack("<I", start + tables.nbytes)
    path.write_bytes(data + b"\xfc\xff\xfc\xffOB\0\0" + struct.pack("<I", len(padding)) + padding)


def write_instance(
    path,
    pixels,
    *,
    tile=64,
    kind="VOLUME",
    codec="jpeg",
    table=None,
    fragments=1,
    keys=None,
    sparse=False,
    mpp=0.25,
    **attributes,
):
    """`pixels` is one image, or a list of planes. `keys` selects the frames, and their order."""
    planes = pixels if isinstance(pixels, list) else [pixels]
    height, width, channels = planes[0].shape
    syntax, photometric, encode = CODECS[codec] if isinstance(codec, str) else codec
    tiles = frames_of(planes, tile)
    keys = list(tiles) if keys is None else keys
    bits = 8 * planes[0].itemsize
    measures = item(PixelSpacing=[f"{mpp / 1000:.8f}", f"{mpp / 1000:.8f}"])
    image = item(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=uid.generate_uid(entropy_srcs=[path.name]),
        SeriesInstanceUID="1.2.3",
        ImageType=["ORIGINAL", "PRIMARY", kind, "NONE"],
        DimensionOrganizationType="TILED_SPARSE" if sparse else "TILED_FULL",
        SamplesPerPixel=channels,
        PhotometricInterpretation=photometric,
        PlanarConfiguration=0,
        NumberOfFrames=len(keys),
        Rows=tile,
        Columns=tile,
        BitsAllocated=bits,
        BitsStored=bits,
        HighBit=bits - 1,
        PixelRepresentation=0,
        TotalPixelMatrixColumns=width,
        TotalPixelMatrixRows=height,
        TotalPixelMatrixFocalPlanes=len(planes),
        OpticalPathSequence=[item(OpticalPathIdentifier="1", ObjectiveLensPower=40)],
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[measures])],
    )
    if sparse:
        image.PerFrameFunctionalGroupsSequence = [position(*key, tile) for key in keys]
    image.update({name: value for name, value in attributes.items() if value is not None})
    for name in (name for name, value in attributes.items() if value is None):
        delattr(image, name)
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = syntax
    frames = [encode(tiles[key]) for key in keys]
    set_pixels(image, frames, table, fragments)
    path.parent.mkdir(exist_ok=True)
    image.save_as(path, enforce_file_format=True)
    if table == "tiff":
        add_tiff_tags(path, frames, (width, height), tile)
    return path


def write_dicom(path, pixels, steps=(4,), **options):
    """Write level 0 at `path`, and the other levels beside it."""
    for step in steps:
        other = path.with_stem(f"{path.stem}-{step}")
        write_instance(other, pixels[::step, ::step], mpp=step / 4, **options)
    return write_instance(path, pixels, **options)
