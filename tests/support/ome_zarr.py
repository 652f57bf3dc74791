"""OME-Zarr stores, written by zarr-python."""

import numpy as np
import zarr

TYPES = {"t": "time", "c": "channel"}


def multiscale(axes, steps, mpp=0.5, unit="micrometer"):
    def axis(name):
        in_space = {"type": "space"} | ({"unit": unit} if unit else {})
        return {"name": name} | ({"type": TYPES[name]} if name in TYPES else in_space)

    def dataset(number, step):
        scale = [mpp * step if name in "yx" else 1.0 for name in axes]
        return {
            "path": str(number),
            "coordinateTransformations": [{"type": "scale", "scale": scale}],
        }

    return {"axes": list(map(axis, axes)), "datasets": [dataset(*it) for it in enumerate(steps)]}


def write_group(path, attributes, version="0.5"):
    group = zarr.open_group(path, mode="a", zarr_format=2 if version < "0.5" else 3)
    if version < "0.5":
        for image in attributes.get("multiscales", []):
            image["version"] = version
    group.attrs.update(
        attributes if version < "0.5" else {"ome": {"version": version} | attributes}
    )
    return group


def write_image(path, values, axes, version="0.5", steps=(1, 2), image=None, **options):
    """`options` go to each level's array. `image` replaces the usual entry in `multiscales`."""
    group = write_group(path, {"multiscales": [image or multiscale(axes, steps)]}, version)
    options.setdefault("chunks", [64 if name in "yx" else 1 for name in axes])
    for number, step in enumerate(steps):
        level = values[tuple(slice(None, None, step if name in "yx" else 1) for name in axes)]
        group.create_array(str(number), shape=level.shape, dtype=level.dtype, **options)[...] = (
            level
        )
    return path


def write_rgb(path, pixels, *arguments, **options):
    return write_image(path, np.moveaxis(pixels, -1, 0), "cyx", *arguments, **options)


def write_labels(image_path, name, labels, version="0.5", **options):
    others = sorted(path.name for path in image_path.glob("labels/*") if path.is_dir())
    write_group(image_path / "labels", {"labels": [*others, name]}, version)
    return write_image(image_path / "labels" / name, labels, "yx", version, **options)
