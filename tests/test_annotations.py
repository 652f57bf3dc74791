"""Annotations, pictures and arrays read as label masks. scikit-image is the reference."""

import gzip
import json
import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.measure import points_in_poly
from support import corpus
from support.cohort import box, feature, write_geojson
from support.pixels import DEFLATE, crops, picture, same, whole, write_pyramid
from support.vendors import write_scn

import tilecache
from tilecache.torch import PatchDataset, PatchLoader

WIDTH, HEIGHT = 640, 480


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    path = tmp_path_factory.mktemp("a") / "a.svs"
    return tilecache.open(write_pyramid(path, picture(WIDTH, HEIGHT), codec=DEFLATE))


def inside(ring, corner=(0, 0), size=(WIDTH, HEIGHT), step=1):
    y, x = np.mgrid[: size[1], : size[0]]
    middles = corner + (np.column_stack([x.ravel(), y.ravel()]) + 0.5) * step
    return points_in_poly(middles, np.array(ring, float)).reshape(x.shape)


def labels(path, slide, classes=None, **options):
    return whole(tilecache.open_annotations(path, mask_of=slide, classes=classes, **options))[
        ..., 0
    ]


def star(rng, middle, radius):
    turns = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 90)))
    radii = rng.uniform(0.2, 1, len(turns)) * radius
    return (middle + radii[:, None] * np.column_stack([np.cos(turns), np.sin(turns)])).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_polygons_with_holes_at_any_place_and_scale(slide, tmp_path, seed):
    rng = np.random.default_rng(seed)
    middles = rng.uniform(0, (WIDTH, HEIGHT), (8, 2))
    shapes = [[star(rng, middle, 200), star(rng, middle, 30)] for middle in middles]
    features = [feature(rings, f"c{number % 3}") for number, rings in enumerate(shapes)]
    classes = {"c0": 1, "c1": 7, "c2": 0}
    path = write_geojson(tmp_path / "a.geojson", *features)
    mask = pickle.loads(pickle.dumps(tilecache.open_annotations(path, slide, classes)))
    assert (mask.level_dimensions, mask.mpp, mask.properties) == (slide.level_dimensions, 0.5, {})
    for corner in 4 * rng.integers(-15, 130, (4, 2)):
        for step, found in [
            (1, mask.read_region(corner, 0, (90, 70))),
            (4, mask.read_region(corner, 1, (90, 70))),
            (1.5, mask.read_at_mpp(corner, 0.75, (90, 70))),
            (0.5, mask.read_at_mpp(corner, 0.25, (90, 70))),
        ]:
            where = corner, (90, 70), step
            expected = np.zeros((70, 90), "u1")
            for number, (outline, hole) in enumerate(shapes):
                expected[inside(outline, *where) & ~inside(hole, *where)] = [1, 7, 0][number % 3]
            expected[~inside(box(0, 0, WIDTH, HEIGHT), *where)] = 0
            same(found[..., 0], expected)


A = box(10, 20, 200, 220)
B = box(300, 40, 420, 90)
HOLE = box(50, 50, 150, 150)
ISLAND = box(90, 90, 99, 99)
SAVED = {
    "collection": {"type": "FeatureCollection", "features": [feature([A]), feature([B])]},
    "list": [feature([A]), feature([B]), feature([5, 5], kind="Point")],
    "multipolygon": feature([[A], [B]], kind="MultiPolygon"),
    "geometry": {"type": "MultiPolygon", "coordinates": [[A[:-1]], [B[::-1]]]},
    "with heights": [feature([[[*point, 0] for point in ring]]) for ring in (A, B)],
    "no properties": [{**feature([A]), "properties": None}, feature([B]), feature([])],
    "no place": [feature([A]), {**feature([]), "geometry": None}, feature([B])],
    "geometries": {
        "type": "GeometryCollection",
        "geometries": [feature([A])["geometry"], feature([B])["geometry"]],
    },
}


@pytest.mark.parametrize("form", SAVED)
def test_geojson_as_it_is_saved(slide, tmp_path, form):
    text = json.dumps(SAVED[form])
    files = {"a.json": text.encode("utf-8-sig"), "a.GEOJSON": text.encode("utf-16")}
    for name, data in (files | {"a.geojson.gz": gzip.compress(text.encode())}).items():
        (tmp_path / name).write_bytes(data)
        same(labels(tmp_path / name, slide), (inside(A) | inside(B)).astype("u1"))


def test_classes(slide, tmp_path):
    derived = feature([B])
    derived["properties"]["classification"] = {"names": ["Tumor", "Positive"]}
    path = write_geojson(tmp_path / "a.json", feature([A], "Tumor"), derived, feature([HOLE]))
    with pytest.raises(ValueError, match="lack 'Tumor: Positive', None, for its shapes with no"):
        labels(path, slide, {"Tumor": 1})
    classes = {"Tumor": 1, "Tumor: Positive": 2}
    same(labels(path, slide, classes | {None: None}), (inside(A) + 2 * inside(B)).astype("u1"))
    found = labels(path, slide, classes | {None: 0, "Absent": -1})
    same(found, ((inside(A) & ~inside(HOLE)) + 2 * inside(B)).astype("i4"))
    for bad in (["Tumor"], {"Tumor": "one"}, {"Tumor": 2**40}):
        with pytest.raises(ValueError, match="as in {'Tumor': 1"):
            labels(path, slide, bad)


def asap(*annotations):
    def one(kind, group, ring):
        corners = [f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(ring)]
        shuffled = "".join(corners[::2] + corners[1::2])
        attributes = f'Name="n" Type="{kind}" PartOfGroup="{group}"'
        return f"<Annotation {attributes}><Coordinates>{shuffled}</Coordinates></Annotation>"

    body = "".join(one(*each) for each in annotations)
    return f"<ASAP_Annotations><Annotations>{body}</Annotations></ASAP_Annotations>"


def test_asap(slide, tmp_path):
    commas = [(f"{x},0", f"{y},0") for x, y in B[:-1]]
    shapes = [("Spline", "tumör", A[:-1]), ("Rectangle", "None", commas), ("PointSet", "x", HOLE)]
    path = tmp_path / "a.XML"
    path.write_text('<?xml version="1.0" encoding="cp1252"?>' + asap(*shapes), "cp1252")
    for unnamed in (None, "None"):
        expected = (3 * inside(A) + inside(B)).astype("u1")
        same(labels(path, slide, {"tumör": 3, unnamed: 1}), expected)


def aperio(*layers):
    def region(kind, negative, text, ring):
        corners = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in ring)
        attributes = f'Type="{kind}" NegativeROA="{negative}" Text="{text}"'
        return f"<Region {attributes}><Vertices>{corners}</Vertices></Region>"

    def layer(number, name, *regions):
        body = "".join(region(*each) for each in regions)
        return f'<Annotation Id="{number}" Name="{name}"><Regions>{body}</Regions></Annotation>'

    body = "".join(layer(number, *each) for number, each in enumerate(layers, 1))
    return f"<Annotations>{body}</Annotations>"


def test_aperio(slide, tmp_path):
    under = box(0, 0, 70, 70)
    ruler = (4, 0, "", [(0, 0), (600, 400)])
    path = tmp_path / "a.xml"
    tumour = "Tumor", (0, 1, "", HOLE), (1, 0, "a note", A), (0, 0, "", ISLAND), ruler
    others = "", (1, 0, "Stroma", [B[0], B[2]]), (2, 0, "", [(500, 400), (300, 300)])
    path.write_text(aperio(("Fat", (0, 0, "", under)), tumour, others))
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    expected = 9 * inside(under) + 2 * inside(B)
    expected[((x - 400) / 100) ** 2 + ((y - 350) / 50) ** 2 < 1] = 3
    expected[(inside(A) & ~inside(HOLE)) | inside(ISLAND)] = 1
    found = labels(path, slide, {"Fat": 9, "Tumor": 1, "Stroma": 2, 3: 3})
    assert (found != expected).sum() <= 4
    with pytest.raises(ValueError, match="lack 'Stroma', None or '3'"):
        labels(path, slide, {"Fat": 9, "Tumor": 1})


def test_a_line_that_crosses_itself_fills_all_that_it_winds_around(slide, tmp_path):
    path = write_geojson(tmp_path / "a.json", feature([A + A]))
    same(labels(path, slide), inside(A).astype("u1"))


def test_qupath_counts_from_the_corner_of_the_scanned_area(tmp_path):
    slide = tilecache.open(write_scn(tmp_path / "a.scn", picture(512, 512)))
    corner = [int(slide.properties[f"openslide.bounds-{axis}"]) for axis in "xy"]
    path = write_geojson(tmp_path / "a.json", feature([A]))
    assert min(corner) > 0
    for found, shift in [(labels(path, slide), corner), (labels(path, slide, offset=(0, 0)), 0)]:
        same(found, inside(np.add(A, shift), size=slide.dimensions).astype("u1"))


def in_plane(z):
    return {**feature([A])["geometry"], "plane": {"c": -1, "z": z, "t": 0}}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", "", "is empty"),
        ("a.json", "{", "not valid GeoJSON"),
        ("a.json", "[" * 100_000, "not valid GeoJSON"),
        ("a.json", '{"shapes": []}', "expected a GeoJSON 'type'"),
        ("a.json", json.dumps([feature([A]), feature([[[1, None]] * 3])]), "feature 2: its corner"),
        ("a.json", json.dumps(feature([[[1, "n/a"]] * 3])), "not pairs of numbers"),
        ("a.json", json.dumps(feature(A)), r"not a list of \[x, y\]"),
        ("a.json", json.dumps(feature([[[1, 1e300]] * 3])), "no position"),
        ("a.json", json.dumps({"type": "Feature"}), "'geometry' must be an object"),
        ("a.json", json.dumps([in_plane(0), in_plane(1)]), "several planes"),
        ("a.json.gz", "{}", "cannot be read"),
        ("a.xml", "<Annotations>", "not valid XML"),
        ("a.xml", "<OME/>", "its root is <OME>"),
        ("a.xml", asap(("Blob", "", A)), "annotation 1 .*'blob'"),
        ("a.xml", asap(("Polygon", "", [("1,200", 3)] * 3)), "thousands"),
        ("a.xml", aperio(("", (0, "maybe", "", A))), "layer 1, region 1: its NegativeROA"),
        ("a.xml", aperio(("", (0, 0, "", A))).replace("Vertex", "V"), "layer 1, region 1"),
    ],
)
def test_bad_files_are_named_with_the_cause(slide, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(tilecache.TileCacheError, match=f"{name}.*{cause}"):
        labels(tmp_path / name, slide)


def test_a_mask_that_cannot_be_meant_is_warned_of(slide, tmp_path):
    with pytest.warns(UserWarning, match="only points and lines"):
        labels(write_geojson(tmp_path / "a.json", feature(A, kind="LineString")), slide)
    with pytest.warns(UserWarning, match="another slide"):
        labels(write_geojson(tmp_path / "a.json", feature([box(700, 0, 900, 50)])), slide)


def test_damaged_saved_masks_are_refused_or_read(slide, tmp_path):
    path = write_geojson(tmp_path / "a.json", feature([A, HOLE]))
    array = PatchDataset(slide, [(0, 0)], 8, masks=np.eye(6, 8))._images[1].images[0]
    for mask in (tilecache.open_annotations(path, slide), array):
        with pytest.raises(ValueError, match="has no tiles"):
            mask.tile(0, 0, 0)
        restore, (kind, cache, saved, name) = mask.__reduce__()
        for at in range(len(saved)):
            for byte in (0, 1, 0x7F, 0xFF):
                try:
                    other = restore(kind, cache, saved[:at] + bytes([byte]) + saved[at + 1 :], name)
                    other.read_region((-3, -3), 1, 170)
                except tilecache.TileCacheError as error:
                    assert "a bug" not in str(error)


def corpus_rings(path):
    """Outlines and holes."""
    if path.suffix == ".geojson":
        outline, *holes = json.loads(path.read_text())["geometry"]["coordinates"]
        return [outline], holes
    root = ElementTree.parse(path)
    lists = [*root.iter("Vertices"), *root.iter("Coordinates")]
    return [[(float(each.get("X")), float(each.get("Y"))) for each in one] for one in lists], []


@pytest.mark.parametrize("path", corpus("annotations/*"))
def test_real_annotations(path, tmp_path):
    blank = tmp_path / "blank.tif"
    tiles = (b"" for _ in range(80 * 60))
    shape = {"shape": (60 * 1024, 80 * 1024), "dtype": "u1", "tile": (1024, 1024)}
    tifffile.imwrite(blank, tiles, **shape, compression="zlib")
    mask = tilecache.open_annotations(path, mask_of=tilecache.open(blank, mpp=1))
    outlines, holes = corpus_rings(path)
    views = [((0, 0), (320, 240), 256)]
    views += [(np.subtract(ring[2], 100).round(), (100, 100), 2.37) for ring in outlines + holes]
    for corner, size, step in views:
        expected = np.any([inside(ring, corner, size, step) for ring in outlines], axis=0)
        for hole in holes:
            expected &= ~inside(hole, corner, size, step)
        assert expected.any()
        assert (mask.read_at_mpp(corner, step, size)[..., 0] != expected).mean() < 0.001


def test_masks_of_all_kinds_in_one_dataset(slide, tmp_path):
    small = (inside(A) + 2 * inside(B)).astype("u1")[::2, ::2]
    expected = small.repeat(2, 0).repeat(2, 1)[..., None]
    palette = Image.fromarray(small).convert("P")
    palette.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0])
    palette.save(tmp_path / "palette.png")
    Image.fromarray(small).convert("RGBA").save(tmp_path / "grey.png")
    np.save(tmp_path / "a.npy", small.astype(">i2"))
    write_pyramid(tmp_path / "a.tif", small[..., None], codec=DEFLATE, steps=(1,))
    write_geojson(tmp_path / "a.json", feature([A], "a"), feature([B], "b"))
    files = [tmp_path / name for name in ("palette.png", "grey.png", "a.npy", "a.tif", "a.json")]
    masks = [None, small.astype(int), palette, *files]
    places = [(-20, -8), (181, 33), (600, 440)]
    options = {"masks": masks, "mask_classes": {"a": 1, "b": 2}, "channels_first": False}
    dataset = pickle.loads(pickle.dumps(PatchDataset([slide] * 8, [places] * 8, 150, **options)))
    [(_, found)] = PatchLoader(dataset)
    wanted = crops(expected, places, (150, 150), 0)
    same(found.numpy(), np.concatenate([0 * wanted, *[wanted] * 7]))
    same(dataset[4][1].numpy(), wanted[1])

    grids = [tilecache.grid(slide, 40, tissue=each).tolist() for each in masks[1:]]
    assert grids == [tilecache.grid(slide, 40, tissue=expected).tolist()] * 7


def test_a_large_picture_is_kept_small(slide):
    large = np.zeros((4800, 6400), "u2")
    large[1000:3000, 2000:] = 300
    dataset = PatchDataset([slide] * 2, [(190, 90)] * 2, 20, masks=[large, None])
    assert len(pickle.dumps(dataset)) < 100_000
    [(_, masks)] = PatchLoader(dataset)
    same(masks.numpy()[:, 0], np.stack([large[905:1100:10, 1905:2100:10], 0 * large[:20, :20]]))


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (np.ones((WIDTH, HEIGHT)), "transposed"),
        (np.ones((3, HEIGHT, WIDTH)), r"\(height, width, channels\)"),
        ("gone.png", "no such file"),
        (object(), "a file, an array of numbers or None"),
    ],
)
def test_bad_masks(slide, mask, cause):
    with pytest.raises(tilecache.TileCacheError, match=cause):
        PatchDataset(slide, [(0, 0)], 8, masks=[mask])
