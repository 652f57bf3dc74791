"""Reports an item whose image and label differ in shape, and names their files."""

from collections.abc import Hashable, Iterable, Mapping

from .._errors import InvalidArgumentError


def keys_of(transforms: Iterable[object]) -> list[Hashable]:
    """The keys of the first transform that uses more than one key."""
    for step in transforms:
        extra = (getattr(step, name, None) for name in ("label_key", "image_key"))
        keys = list(dict.fromkeys([*getattr(step, "keys", ()), *filter(None, extra)]))
        if len(keys) > 1:
            return keys
    return []


def check(item: object, keys: Iterable[Hashable], given: object) -> None:
    """Raise if the arrays under `keys` differ in spatial shape. `given` is the raw item."""
    if not isinstance(item, Mapping):
        return
    arrays = {key: item[key] for key in keys if getattr(item.get(key), "ndim", 0) >= 3}
    shapes = {key: tuple(array.shape[1:]) for key, array in arrays.items()}
    if len(set(shapes.values())) < 2:
        return

    def described(key: Hashable) -> str:
        source = given.get(key) if isinstance(given, Mapping) else None
        if source is None or hasattr(source, "shape"):
            source = getattr(arrays[key], "meta", {}).get("filename_or_obj")
        return f"{key!r}{f' ({source!s:.500})' if source else ''} is {shapes[key]}"

    raise InvalidArgumentError(
        f"the arrays of an item differ in spatial shape: {', and '.join(map(described, shapes))}. "
        "Correct the files, or put them on one grid with ResampleToMatchd"
    )
