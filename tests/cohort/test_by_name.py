"""Tables are paired with slides by name, or refused."""

import shutil
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from support.cohort import write_slide

import tilecache
from tilecache.torch import PatchDataset, RandomPatches

#: These ids sort differently as text and as numbers.
LABELS = {"10": "x", "2": "y", "007": "z"}
TABLE = pd.DataFrame({"id": [2, 7, 10, 11], "label": ["y", "z", "x", "w"]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("ids")
    first = write_slide(made / "slides/10.svs", (200, 200))
    for name in ("2.svs", "007.ome.tif"):
        shutil.copy(first, made / "slides" / name)
    return made / "slides"


def stem(slide):
    return Path(slide.path).name.partition(".")[0]


def labels_of(dataset):
    pairs = zip(dataset.slide_index, dataset.labels, strict=True)
    return {stem(dataset.slides[number]): dataset.classes[label] for number, label in pairs}


@pytest.mark.parametrize(
    "table",
    [
        TABLE.set_index("id")["label"],
        TABLE.set_index("id")["label"][:3],
        TABLE.set_index("id")["label"].astype("category"),
        TABLE.set_index("id"),
        TABLE.astype({"id": float}).set_index("id")["label"],
        dict(zip(TABLE["id"].to_numpy(), TABLE["label"], strict=True)),
        {"007.ome": "z", " 10 ": "x", "2.svs": "y"},
        {"7.0": "z", "0010": "x", "slides/2.svs": "y"},
        pd.Series(["z", "x", "y"], [7, 10, 2]),
    ],
)
def test_ids_as_tables_hold_them(folder, table):
    assert labels_of(PatchDataset.from_grid(folder, 100, slide_labels=table)) == LABELS
    assert labels_of(PatchDataset(folder, [(0, 0)] * 3, 8, slide_labels=table)) == LABELS


@pytest.mark.parametrize("make", [PatchDataset.from_grid, RandomPatches])
@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (TABLE["label"][:3], "row numbers.*set_index"),
        (pd.Series([0, 1, 2], ["a", "b", "c"]), "no key names"),
        (pd.Series([0, 1, 2, 3], [2, 7, 10, 10]), "could be any of"),
        ({0, 1, 2}, "no order"),
    ],
)
def test_a_table_never_goes_by_position(folder, make, table, cause):
    with pytest.raises(ValueError, match=cause):
        make(folder, 100, slide_labels=table, skip_bad=True)


@pytest.mark.parametrize("rows", [range(11), [10, 2, 0, 7]])
def test_row_numbers_are_no_ids(folder, rows):
    column = pd.Series(range(11))
    with pytest.raises(ValueError, match="row numbers"):
        PatchDataset.from_grid(folder, 100, slide_labels=column.iloc[rows])


def test_a_table_of_slides_goes_by_name_as_the_patches_labels_too(folder):
    by_id = TABLE.set_index("id")["label"][:3]
    assert labels_of(PatchDataset(folder, [(0, 0)] * 3, 8, labels=by_id)) == LABELS
    by_row = pd.Series([*"zxy"], [10, 2, 7])
    assert labels_of(PatchDataset(folder, [(0, 0)] * 3, 8, labels=by_row)) == LABELS


def test_digits_after_a_dot_are_part_of_a_name(folder, tmp_path):
    slides = [folder / "2.svs", shutil.copy(folder / "2.svs", tmp_path / "10.2.svs")]
    with pytest.raises(tilecache.NotFoundError, match=r"10\.2\.svs"):
        PatchDataset.from_grid(slides, 100, slide_labels={2: "a", 10: "b"})


def test_an_empty_cell_is_a_missing_file(folder, tmp_path):
    np.save(tmp_path / "m.npy", np.ones((2, 2)))
    masks = pd.Series({2: str(tmp_path / "m.npy"), 7: np.nan, 10: np.nan})
    with pytest.warns(UserWarning, match="its mask is missing"):
        assert len(PatchDataset.from_grid(folder, 100, masks=masks, skip_bad=True).slides) == 1


def test_a_path_in_a_csv_is_never_swapped_for_another_slide_of_its_name(folder, tmp_path):
    def read(*cells):
        (tmp_path / "a.csv").write_text("".join(f"{cell},0,0\n" for cell in cells))
        return PatchDataset.from_csv(tmp_path / "a.csv", 8, slides=folder)

    assert len(read("D:\\scans\\2.svs", "2", folder / "2.svs").slides) == 1
    with pytest.raises(ValueError, match="would both be"):
        read("HE/2.svs", "IHC/2.svs")
    write_slide(tmp_path / "IHC/2.svs", (8, 8))
    with pytest.raises(tilecache.NotFoundError, match="among the given slides"):
        read("IHC/2.svs")


def test_masks_and_locations_go_by_name_too(folder):
    masks = pd.Series({number: np.full((2, 2), number, "u1") for number in (2, 7, 10)})
    places = {number: [(number, 0)] for number in (2, 7, 10)}
    dataset = PatchDataset(folder, places, 8, masks=masks, with_locations=True)
    assert len(dataset) == 3
    for _, mask, (number, x, _) in dataset:
        assert mask[0, 0, 0] == x == int(stem(dataset.slides[number]))


def test_a_slide_with_no_label_is_named(folder):
    table = pd.Series({2: "y", 7: None})
    with pytest.raises(tilecache.NotFoundError, match=r"10\.svs.*skip_bad"):
        PatchDataset.from_grid(folder, 100, slide_labels=table)
    with pytest.warns(UserWarning, match="2 of 3 slides"):
        dataset = PatchDataset.from_grid(folder, 100, slide_labels=table, skip_bad=True)
    assert labels_of(dataset) == {"2": "y"}


def test_a_csv_names_slides_by_id(folder, tmp_path):
    rows = "slide,x,y,label\n10,0,0,x\n2.0,0,0,y\n7,0,0,z\n007.ome,0,0,z\n2.svs,0,0,y\n"
    for place in (folder, tmp_path):
        (place / "a.csv").write_text(rows)
    for place, options in [(folder, {}), (tmp_path, {"slides": folder})]:
        dataset = PatchDataset.from_csv(place / "a.csv", 8, **options)
        assert labels_of(dataset) == LABELS and len(dataset.slides) == 3
    with pytest.raises(tilecache.NotFoundError, match="row 2.*slides="):
        PatchDataset.from_csv(tmp_path / "a.csv", 8)
    write_slide(tmp_path / "more/10.tif", (8, 8))
    with pytest.raises(ValueError, match="'10' could be"):
        PatchDataset.from_csv(tmp_path / "a.csv", 8, slides=[folder, tmp_path])


def test_a_csv_has_one_class_for_both_ways_to_store_an_accent(folder, tmp_path):
    (tmp_path / "a.csv").write_text("2,0,0,b\xe9nin\n2,0,0,be\u0301nin\n", "utf-8")
    assert PatchDataset.from_csv(tmp_path / "a.csv", 8, slides=folder).classes == ["bénin"]


def test_a_csv_keeps_each_text_once(folder, tmp_path):
    count = 50_000
    rows = (f"2,{number % 200},0,{'long name ' * 9}{number % 3}\n" for number in range(count))
    (tmp_path / "a.csv").write_text("slide,x,y,label\n" + "".join(rows))
    tracemalloc.start()
    try:
        dataset = PatchDataset.from_csv(tmp_path / "a.csv", 8, slides=folder)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert dataset.labels.tolist() == [number % 3 for number in range(count)]
    assert peak < 100 * count


def test_from_h5_skips_the_slides_that_it_cannot_use(folder, tmp_path):
    with h5py.File(tmp_path / "2.h5", "w") as file:
        file["coords"] = [[5, 6]]
    (tmp_path / "10.h5").write_text("cut")
    with pytest.raises(tilecache.TileCacheError, match="skip_bad=True"):
        PatchDataset.from_h5(folder, tmp_path, 8)
    with pytest.warns(UserWarning, match="2 of 3 slides"):
        dataset = PatchDataset.from_h5(folder, tmp_path, 8, skip_bad=True, slide_labels=[*"zxy"])
    assert labels_of(dataset) == {"2": "y"} and dataset.locations.tolist() == [[5, 6]]
    assert sorted(Path(path).name for path in dataset.skipped) == ["007.ome.tif", "10.svs"]


def test_a_glob_of_masks_stays_out_of_subfolders(folder, tmp_path):
    (tmp_path / "old").mkdir()
    for name in "2.npy", "old/2.npy":
        np.save(tmp_path / name, np.full((200, 200), len(name), np.uint8))
    dataset = PatchDataset(folder / "2.svs", [(0, 0)], 8, masks=tmp_path / "*")
    assert dataset[0][1].unique().tolist() == [len("2.npy")]
