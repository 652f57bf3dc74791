"""Prepared volumes in a `cache_dir`: found by their inputs, written once, and without pickles."""

import copy
import enum
import errno
import fcntl
import functools
import json
import os
import shutil
import sys
import types
import zlib
from pathlib import Path

import monai.transforms as mt
import nibabel as nib
import numpy as np
import pytest
import torch
from support import ROOT
from support.daemon import output_of, python, wait_until
from support.pixels import overwrite

import tilecache
from tilecache._prepared import Recipe, Reuse, Store
from tilecache.monai import CacheDataset
from tilecache.monai._codecs import CODECS

pytestmark = pytest.mark.filterwarnings("ignore:this CacheDataset")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.ones((4, 5, 6), "f4"))


def first_item(*steps, item="a.npy"):
    return CacheDataset([item], steps, cache_dir="store")[0]


def entries():
    return sorted(path.parent for path in Path("store/prepared-2").glob("*/entry.json"))


def edit_record(entry, **fields):
    """Change fields of an entry's record, and recompute its checksums so that it is valid."""
    record = json.loads((entry / "entry.json").read_text()) | fields
    arrays = [path.read_bytes() for path in sorted(entry.glob("*.npy"))]
    record |= {"sizes": list(map(len, arrays)), "checksums": list(map(zlib.crc32, arrays))}
    record["checksum"] = zlib.crc32(json.dumps(record | {"checksum": None}).encode())
    (entry / "entry.json").write_text(json.dumps(record))


def change_keeping_mtime(path, change):
    """Call `change`, and then restore the file's mtime, as `cp -p` would."""
    before = os.stat(path)
    wait_until(lambda: os.utime(".") or os.stat(".").st_ctime_ns > before.st_ctime_ns)
    change()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def times(factor):
    return lambda x: x * factor


def step_from_source(source):
    exec(source, namespace := {"__name__": "__main__", "mt": mt, "np": np})
    return namespace["step"]


SOURCES = [
    "step = mt.Lambda(lambda x: x * {})",
    "step = mt.Lambda(lambda x, by={}: x * by)",
    "BY = [{}]\nstep = mt.Lambda(lambda x: sum(x * BY[at] for at in [0]))",
    "def by(): return {}\nstep = mt.Lambda(lambda x: x * by())",
    "BY = np.ones(9999)\nBY[5000] = {}\nstep = mt.Lambda(lambda x: x * BY[5000])",
    "class A(mt.Transform):\n  def __call__(self, x): return x * {}\nstep = A()",
    "class A:\n  by = {}\n  def f(self, x): return x * self.by\nstep = mt.Lambda(A().f)",
    "class A(mt.Transform):\n  @property\n  def by(self): return {}\n"
    "  def __call__(self, x): return x * self.by\n"
    "class B(A):\n  def __call__(self, x): return super().__call__(x)\nstep = B()",
    "import dataclasses as d\n@d.dataclass\nclass C:\n  by: int = {}\nc = C()\n"
    "step = mt.Lambda(lambda x: x * c.by)",
    "import functools\n@functools.cache\ndef by(): return {}\nstep = mt.Lambda(lambda x: x * by())",
    "import argparse, os\nargs = argparse.Namespace(by={}, rank=os.urandom(9))\n"
    "step = mt.Lambda(lambda x: x * args.by)",
    "import argparse, os\ndef main(args):\n  return lambda x: sum(x * args.by for _ in [0])\n"
    "step = mt.Lambda(main(argparse.Namespace(by={}, rank=os.urandom(9))))",
    "import argparse\nargs = argparse.Namespace(by={})\n"
    "step = mt.Lambda(lambda x: x * sum(vars(args).values()))",
]


@pytest.mark.parametrize(
    "make",
    [
        lambda by: mt.ShiftIntensity(by - 1),
        lambda by: mt.Lambda(times(by)),
        lambda by: mt.Lambda(functools.partial(torch.mul, other=torch.tensor(by))),
        *(lambda by, source=source: step_from_source(source.format(by)) for source in SOURCES),
    ],
)
def test_a_changed_transform_makes_a_new_entry_and_an_equal_one_does_not(make):
    for by in (2, 3, 2):
        assert first_item(mt.LoadImage(), make(by)).mean() == by
    assert len(entries()) == 2


@pytest.mark.parametrize(
    "source",
    [
        "import settings\nstep = mt.Lambda(lambda x: x * settings.BY)",
        "def f(x):\n  from settings import BY\n  return x * BY\nstep = mt.Lambda(f)",
    ],
)
def test_a_change_in_a_users_module_makes_a_new_entry(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings", settings := types.ModuleType("settings"))
    for settings.BY, settings.OTHER in [(2, 0), (3, 1), (2, 2)]:
        assert first_item(mt.LoadImage(), step_from_source(source)).mean() == settings.BY
    assert len(entries()) == 2


@pytest.mark.parametrize(
    "function", ["lambda x, given=settings: x * given.BY", "lambda x: x * getattr(settings, 'BY')"]
)
def test_a_module_that_is_used_as_a_value_is_fingerprinted_whole(function, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings", settings := types.ModuleType("settings"))
    for settings.BY in (2, 3, 2):
        step = step_from_source(f"import settings\nstep = mt.Lambda({function})")
        assert first_item(mt.LoadImage(), step).mean() == settings.BY
    assert len(entries()) == 2


def test_a_file_that_the_item_names_makes_a_new_entry_when_it_appears():
    step = mt.Lambda(os.path.exists, track_meta=False)
    assert first_item(step, item="b.npy") is first_item(step, item="b.npy") is False
    np.save("b.npy", [1])
    assert first_item(step, item="b.npy") is first_item(step, item="b.npy") is True
    assert len(entries()) == 2


def test_an_entry_does_not_grow_with_a_table_of_files():
    table = [f"{n}.png" for n in range(200)]
    for name in table:
        Path(name).touch()
    step = mt.Lambda(lambda n: os.path.getsize(table[n]), track_meta=False)
    assert first_item(step, item=5) == 0
    assert (entries()[0] / "entry.json").stat().st_size < 500
    Path("5.png").write_text("abc")
    assert first_item(step, item=5) == 3


def test_running_a_monai_transform_keeps_its_fingerprint():
    nib.save(nib.Nifti1Image(np.ones((4, 5, 6), "f4"), np.eye(4)), "a.nii")
    used = [mt.LoadImage(ensure_channel_first=True), mt.SavitzkyGolaySmooth(3, 1)]
    first_item(*copy.deepcopy(used), item="a.nii")
    mt.Compose(used)("a.nii")
    first_item(*used, item="a.nii")
    assert len(entries()) == 1


@pytest.mark.parametrize(
    ("item", "steps"),
    [
        ("a.npy", [mt.LoadImage()]),
        (0, [mt.Lambda(lambda _: np.load("a.npy"))]),
    ],
)
def test_a_changed_file_makes_a_new_entry(item, steps, monkeypatch):
    for value in (2, 3, 4):
        change_keeping_mtime(
            "a.npy", lambda value=value: np.save("a.npy", np.full((4, 5, 6), value, "f4"))
        )
        assert first_item(*steps, item=item).mean() == first_item(*steps, item=item).mean() == value
    os.mkdir("other")
    monkeypatch.chdir("other")
    os.symlink("../store", "store")
    np.save("a.npy", np.zeros((4, 5, 6), "f4"))
    assert first_item(*steps, item=item).mean() == 0


class CallCounter(mt.Transform):
    calls = 0

    def __call__(self, values):
        CallCounter.calls += 1
        with open("calls.log", "a") as log:
            log.write("called\n")
        return values


def test_a_transforms_own_counters_and_logs_do_not_make_a_new_entry():
    for _ in range(3):
        CacheDataset(
            ["a.npy", "./a.npy", "a.npy"], [mt.LoadImage(), CallCounter()], cache_dir="store"
        )
    assert CallCounter.calls == 2


def test_an_opaque_transform_never_reuses_an_entry():
    for value in (2, 3):
        numbers = (value for _ in range(9))
        step = mt.Lambda(lambda x, numbers=numbers: x * next(numbers))
        with pytest.warns(UserWarning, match="cannot be told .*generator"):
            assert first_item(mt.LoadImage(), step).mean() == value


RANK = """
import os, sys, time, monai.transforms as mt
from tilecache.monai import CacheDataset

def slowly(item, keys={"a", "b", "c"}):
    with open("calls.log", "a") as log:
        print(item["n"], os.getpid(), file=log)
    time.sleep(float(os.environ["SECONDS_EACH"]))
    return item

data = [{"image": "a.npy", "n": n} for n in range(6)]
steps = [mt.LoadImaged("image", ensure_channel_first=True), mt.Lambda(slowly, track_meta=False)]
print("ready", flush=True)
sys.stdin.readline()
dataset = CacheDataset(data, [*steps, mt.RandSpatialCropd("image", 2)], cache_dir="store")
print(sum(item["image"].sum().item() for item in dataset))
"""


def test_ranks_share_the_work_and_outlive_one_that_is_killed(tmp_path):
    stuck, *ranks = started = [python(RANK, SECONDS_EACH=each) for each in ("999", "0.3", "0.3")]
    try:
        assert [rank.stdout.readline() for rank in started] == ["ready\n"] * 3
        print(file=stuck.stdin, flush=True)
        wait_until((tmp_path / "calls.log").exists)
        for rank in ranks:
            print(file=rank.stdin, flush=True)
        wait_until(lambda: len(entries()) == 5)
        stuck.kill()
        assert list(map(output_of, ranks)) == ["48.0\n"] * 2
    finally:
        for rank in started:
            rank.kill()
    calls = np.loadtxt("calls.log", int)
    assert sorted(calls[:, 0]) == [0, *range(6)] and len(set(calls[:, 1])) == 3
    assert len(entries()) == 6


def test_a_file_system_without_locks_only_costs_time(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr(fcntl, "flock", refuse)
    dataset = CacheDataset(["a.npy"] * 8, mt.LoadImage(), cache_dir="store", num_workers=8)
    assert [item.mean() for item in dataset] == [1] * 8 and len(entries()) == 1


def test_a_write_that_fails_leaves_no_entry(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", full)
        with pytest.raises(tilecache.TileCacheError, match="cannot write to .*store.*No space"):
            first_item(mt.LoadImage())
    assert not list(Path("store").rglob("*.npy"))
    assert first_item(mt.LoadImage()).mean() == 1 and len(entries()) == 1
    with pytest.raises(tilecache.TileCacheError, match="Not a directory"):
        CacheDataset(["a.npy"], mt.LoadImage(), cache_dir="a.npy")


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("0.npy", os.remove),
        ("0.npy", lambda path: os.truncate(path, 200)),
        ("entry.json", os.remove),
        ("entry.json", lambda path: os.truncate(path, 200)),
        ("entry.json", lambda path: path.write_text("[]")),
        ("0.npy", lambda path: change_keeping_mtime(path, lambda: overwrite(path, 300, b"\1"))),
        ("entry.json", lambda path: path.write_text(path.read_text().replace("cpu", "cpv"))),
        ("", shutil.rmtree),
    ],
)
def test_a_damaged_entry_is_an_error_while_in_use_and_is_then_rebuilt(name, damage):
    dataset = CacheDataset(["a.npy"], mt.LoadImage(), cache_dir="store")
    damage(entries()[0] / name)
    with pytest.raises(tilecache.TileCacheError, match="prepared item .* make the dataset again"):
        dataset[0]
    assert first_item(mt.LoadImage()).mean() == 1 and len(entries()) == 1


class PickleCanary:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_no_pickle_is_loaded_and_nothing_is_called():
    dataset = CacheDataset(["a.npy"], mt.LoadImage(), cache_dir="store")
    [entry] = entries()
    np.save(entry / "0.npy", np.array([PickleCanary()]), allow_pickle=True)
    record = json.loads((entry / "entry.json").read_text())
    trees = [
        {"array": ["|O", [1], "AAAAAAAAAAE="]},
        {"given": "os.mkdir"},
        {"reduce": ["unpickled"]},
    ]
    for tree in [record["item"], *trees]:
        edit_record(entry, item=tree)
        with pytest.raises(tilecache.DamagedFileError) as caught:
            dataset[0]
        assert "checksum" not in str(caught.value)
    assert not os.path.exists("unpickled")


def test_values_survive_a_round_trip():
    values = {
        "plain": [
            None,
            True,
            2**70,
            float("inf"),
            "\udc80é",
            b"\0\xff",
            {1: {(2, 3)}},
            slice(1, 5),
        ],
        "numpy": [np.float16(2), np.str_(""), np.dtype(">i2"), np.uint8, np.datetime64("2020")],
        "torch": [torch.Size([1]), torch.int8, torch.device("cpu"), mt.utils.TraceKeys.ID],
        "arrays": [
            np.arange(24, dtype=">f4").reshape(2, 3, 4).T,
            np.zeros((0, 3, 3)),
            np.ones((2, 2, 2), complex),
            np.array(["text"] * 999),
            np.zeros(2, [("a", "i2"), ("b", "f8", (2,))]),
            np.array([None, 1]),
            torch.ones(2, 3, 4, dtype=torch.bfloat16).permute(2, 0, 1),
            torch.tensor(1.5, dtype=torch.bfloat16),
        ],
        "path": ROOT,
    }
    for _ in range(2):
        found = first_item(mt.Lambda(dict, track_meta=False), item=values)
        assert repr(found) == repr(values)
    assert len(entries()) == 1


def test_an_enum_whose_module_is_not_imported_gives_a_clear_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "sides", sides := types.ModuleType("sides"))
    sides.Side = enum.Enum("Side", "LEFT", module="sides")
    dataset = CacheDataset([sides.Side.LEFT], mt.Lambda(str, track_meta=False), cache_dir="store")
    edit_record(entries()[0], item={"enum": ["sides", "Side", "LEFT"]})
    assert dataset[0] is sides.Side.LEFT
    monkeypatch.delitem(sys.modules, "sides")
    with pytest.raises(tilecache.TileCacheError, match="sides.Side.LEFT.*import its module"):
        dataset[0]


def test_an_entry_of_layout_1_is_found_and_opens():
    # The key that release cc048c3 gives these settings and this item.
    folder = "store/prepared-1/a5a98e74d2f0f74eae280b781b3db137"
    shutil.copytree(ROOT / "tests/stored/prepared-1", folder)
    recipe = Recipe(pytest.fail, ("crop", {"size": 1.5}), CODECS, lambda item: ())
    [entry] = Store("store", recipe, Reuse.ALWAYS).prepare([{"id": 7}], "preparing")
    item = entry.load(CODECS)
    values = np.arange(60).reshape(1, 3, 4, 5)
    assert item["more"] == ("a", 1.5, {1: None}) and (item["mask"] == (values > 29)).all()
    assert item["image"].affine[0].tolist() == [-2, 0, 0, 4]
    assert mt.Flip(0).inverse(item["image"]).tolist() == values.tolist()


def test_the_default_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("TILECACHE_PREPARED")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    CacheDataset(["a.npy"], mt.LoadImage())
    assert len(list(Path("tilecache/prepared-2").glob("*/entry.json"))) == 1
    assert os.stat("tilecache/prepared-2").st_mode & 0o777 == 0o700
    with pytest.raises(tilecache.InvalidArgumentError, match="cache_dir must be a folder"):
        CacheDataset(["a.npy"], mt.LoadImage(), cache_dir="s3://bucket/prepared")
