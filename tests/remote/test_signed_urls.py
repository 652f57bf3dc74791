"""A presigned URL's query stays out of messages, even where the URL is passed by mistake."""

import inspect
import json
import pickle
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest
from support.daemon import command

import tilecache
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches

SECRET = "HU" + "SH"


def test_the_keys_of_skipped_have_none(web, sample):
    urls = [f"{web.url}/none.svs?sig={SECRET}{number}" for number in range(2)]
    with pytest.warns(UserWarning, match="2 of 3"):
        dataset = PatchDataset.from_grid([sample.path, *urls], 224, skip_bad=True)
    for skipped in (dataset.skipped, pickle.loads(pickle.dumps(dataset)).skipped):
        assert list(skipped) == [f"{web.url}/none.svs", f"{web.url}/none.svs (2)"]
        assert SECRET not in json.dumps(skipped)


def test_no_argument_is_repeated_with_it(web, sample, tmp_path):
    url = f"{web.url}/none.svs?sig={SECRET}"
    slide = tilecache.open(sample.path)
    dataset = PatchDataset([slide], [(0, 0)], 8)
    (table := tmp_path / "a.csv").write_text(f"slide,x,y\n{sample.path},0,0\n")
    calls = [
        (tilecache.open, sample.path),
        (tilecache.open_many, [sample.path]),
        (tilecache.open_volume, sample.path),
        (tilecache.open_annotations, "a.geojson", slide),
        (tilecache.find_slides, tmp_path),
        (tilecache.grid, slide, 999),
        (tilecache.read_batch, slide, [(0, 0)], 8),
        (slide.read_region, (0, 0), 0, 8),
        (slide.read_at_mpp, (0, 0), 1, 8),
        (slide.tissue_mask,),
        (PatchDataset, [slide], [(0, 0)], 8),
        (PatchDataset.from_grid, [slide], 999),
        (PatchDataset.from_h5, [slide], ["a.h5"]),
        (PatchDataset.from_csv, table, 8),
        (RandomPatches, [slide], 8),
        (PatchLoader, dataset),
    ]
    values = [url, f" {url}", Path(url), [url], [(url, 1)], {url: url}, np.array([url])]
    leaks = {}
    for function, *arguments in calls:
        signature = inspect.signature(function)
        given = signature.bind(*arguments).arguments
        names = [name for name, own in signature.parameters.items() if own.kind != own.VAR_KEYWORD]
        for name, value in ((name, value) for name in names for value in values):
            with warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always")
                try:
                    text = repr(function(**given | {name: value}))
                except Exception as error:
                    text = "".join(traceback.format_exception(error))
            if SECRET in (text := text + "".join(str(each.message) for each in warned)):
                leaks[function.__qualname__, name] = text[-200:]
    assert not leaks, "\n".join(map(str, leaks.items()))


def test_a_usage_error_of_the_command_has_none():
    done = command("stats", f"http://127.0.0.1/a.svs?sig={SECRET}")
    assert done.returncode == 2 and "a.svs" in done.stderr and SECRET not in done.stderr
