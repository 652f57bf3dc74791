"""The threads behind `batches` and PatchLoader, and copying batches to a device."""

import collections
import contextlib
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from support.daemon import output_of, python, wait_until
from support.pixels import chunk_span, crops, overwrite, picture, places, same, write_pyramid

import tilecache
from tilecache.torch import PatchDataset, PatchLoader
from tilecache.torch._loading import devices


def reader_thread_count():
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            names.append((task / "comm").read_text())
    return names.count("tilecache-read\n")


def test_yielded_batches_are_never_overwritten(sample):
    slide = tilecache.open(sample.path)
    locations = places(sample.pixels, 500)
    options = {"mpp": 0.9, "channels_first": True}
    retained = list(tilecache.batches(slide, locations, 200, batch_size=23, **options))
    same(np.concatenate(retained), tilecache.read_batch(slide, locations, 200, **options))
    retained = list(PatchLoader(PatchDataset(slide, locations, 200, mpp=0.9), 23))
    same(torch.cat(retained).numpy(), tilecache.read_batch(slide, locations, 200, **options))


@pytest.mark.parametrize("keep", [lambda x: x[1], lambda x: x.numpy()[1], lambda x: x.detach()[1]])
def test_memory_is_reused_only_when_no_view_of_a_batch_is_left(sample, keep):
    locations = places(sample.pixels, 400)
    dataset = PatchDataset(sample.path, locations, 32, channels_first=False)
    views, addresses = [], set()
    for number, batch in enumerate(PatchLoader(dataset, 4)):
        views += [keep(batch)] if number % 10 == 0 else []
        addresses.add(batch.data_ptr())
    same(np.stack(views), crops(sample.pixels, locations[1::40], (32, 32)))
    assert len(addresses) < 35 and all(address % 64 == 0 for address in addresses)


def test_reading_ahead_is_bounded_and_threads_end_with_the_iterator(daemon, sample):
    cache = daemon.connect()
    before = reader_thread_count()
    batches = cache.batches(cache.open(sample.path), places(sample.pixels, 64_000), 224)
    next(batches)
    wait_until(lambda: cache.stats()["patches"] >= 3 * 64)
    time.sleep(0.5)
    assert cache.stats()["patches"] <= 8 * 64 and reader_thread_count() > before
    del batches
    wait_until(lambda: reader_thread_count() <= before)
    wait_until(lambda: cache.stats()["slots_held"] == 0)


@pytest.mark.parametrize("threads", [0, 3])
def test_an_error_comes_after_all_batches_before_it(tmp_path, threads):
    path = write_pyramid(tmp_path / "a.svs", picture(480, 240))
    overwrite(path, chunk_span(path, 1)[0], b"\0\0")
    locations = [(0, 0)] * 45 + [(300, 0)] + [(0, 0)] * 90
    loader = PatchLoader(PatchDataset(path, locations, 9), 10, transform_threads=threads)
    batches = iter(loader)
    assert [len(next(batches)) for _ in range(4)] == [10] * 4
    with pytest.raises(tilecache.DamagedFileError):
        next(batches)
    filled = tilecache.batches(tilecache.open(path), locations, 230, batch_size=30, on_error="fill")
    assert [list(batch.errors) for batch in filled] == [[], [15], [], [], []]


FORKING_SCRIPT = """
import os, sys, numpy as np, tilecache
slide = tilecache.open(sys.argv[1])
places = np.random.default_rng(0).integers(1500, size=(600, 2))
expected = tilecache.read_batch(slide, places, 150, mpp=0.8).reshape(30, 20, 150, 150, 3)
batches = tilecache.batches(slide, places, 150, mpp=0.8, batch_size=20)
for number, batch in enumerate(batches):
    assert (batch == expected[number]).all()
    if (child := os.fork()) == 0:
        if number % 2:
            batches.close()
            os._exit(0)
        rest = zip(batches, expected[number + 1 :], strict=True)
        os._exit(not all((found == own).all() for found, own in rest))
    assert os.waitpid(child, 0)[1] == 0
print(number)
"""


def test_a_forked_child_can_continue_or_close_an_iterator(sample):
    assert output_of(python(FORKING_SCRIPT, sample.path)).strip() == "29"


INTERRUPTIBLE_SCRIPT = """
import sys, time, tilecache
from tilecache.torch import PatchDataset, PatchLoader
dataset = PatchDataset.from_grid(sys.argv[1], 8)
batches = iter(PatchLoader(dataset, transform_threads=int(sys.argv[2])))
next(batches)
print("ready", flush=True)
try:
    while True:
        for _ in batches:
            time.sleep(0.002)
        batches = iter(PatchLoader(dataset))
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize("threads", [0, 2])
def test_ctrl_c_ends_a_loader_whose_daemon_is_stopped(daemon, sample, threads):
    process = python(INTERRUPTIBLE_SCRIPT, sample.path, threads, TILECACHE_SOCKET=daemon.socket)
    assert process.stdout.readline().strip() == "ready"
    daemon.process.send_signal(signal.SIGSTOP)
    time.sleep(0.7)
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 0 and process.stdout.read().strip() == "interrupted"


class Flipped(PatchDataset):
    def __getitem__(self, index):
        patch, label = super().__getitem__(index)
        return self.note(patch), label


@pytest.mark.parametrize("is_subclass", [False, True])
def test_transforms_run_on_threads_and_keep_the_order(sample, is_subclass):
    seen = set()

    def note(patch):
        seen.add(threading.current_thread())
        time.sleep(int(patch.sum()) % 3 / 1000)
        return patch.flip(0)

    locations = places(sample.pixels, 200)
    options = {"labels": np.arange(200), "channels_first": False}
    if is_subclass:
        dataset = Flipped(sample.path, locations, 16, **options)
        dataset.note = note
    else:
        dataset = PatchDataset(sample.path, locations, 16, transform=note, **options)
    own_threads = torch.get_num_threads()
    patches, labels = zip(*PatchLoader(dataset, 7, transform_threads=3), strict=True)
    same(torch.cat(patches).numpy(), crops(sample.pixels, locations, (16, 16))[:, ::-1])
    assert torch.cat(labels).tolist() == list(range(200))
    assert len(seen) == 3 and threading.current_thread() not in seen
    assert torch.get_num_threads() == own_threads
    wait_until(lambda: not any(thread.is_alive() for thread in seen))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_cannot_continue_a_pass_with_transform_threads(sample):
    dataset = PatchDataset.from_grid(sample.path, 64, transform=lambda patch: patch)
    batches = iter(PatchLoader(dataset, 8, transform_threads=2))
    next(batches)
    if (child := os.fork()) == 0:
        try:
            next(batches)
        except tilecache.InvalidArgumentError as error:
            os._exit("forked child" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert len(next(batches)) == 8


@pytest.mark.parametrize("device", ["cpu", torch.device("cpu"), "meta"], ids=repr)
def test_all_tensors_of_a_batch_are_on_the_device(sample, device):
    pair = collections.namedtuple("Pair", "one other")
    locations = places(sample.pixels, 5)
    for transform in (None, lambda patch: {"views": pair(patch, patch), "name": "a"}):
        options = {"labels": range(5), "on_error": "fill", "transform": transform}
        dataset = PatchDataset(sample.path, locations, 16, channels_first=False, **options)
        with torch.device(device):
            [(patches, labels, errors)] = PatchLoader(dataset, device=device)
        patches = patches["views"].other if transform else patches
        assert patches.device == labels.device == torch.device(device) and errors == ("",) * 5
        if not patches.is_meta:
            same(patches.numpy(), crops(sample.pixels, locations, (16, 16)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "no device"),
        ({"device": "cuda:99"}, "GPUs"),
        ({"transform_threads": -1}, "negative"),
    ],
)
def test_bad_arguments_are_refused_at_once(sample, options, message):
    with pytest.raises(tilecache.InvalidArgumentError, match=message):
        PatchLoader(PatchDataset(sample.path, [(0, 0)], 8), **options)


def test_copies_to_a_gpu_run_one_batch_ahead_on_their_own_stream(monkeypatch):
    log = []
    streams = ["user"]
    streams_made = []

    class Stream:
        def __init__(self, device, name="side"):
            self.name = name
            streams_made.extend([device] if name == "side" else [])

        def record_event(self):
            return f"{self.name} after {log[-1]}"

        def wait_event(self, event):
            log.append(f"{self.name} waits for {event}")

    @contextlib.contextmanager
    def on(stream):
        streams.append(stream.name)
        yield
        streams.pop()

    class Batch(torch.Tensor):
        def to(self, device, non_blocking):
            assert non_blocking and (device.index, streams[-1]) == (1, "side")
            log.append(f"copy {self.item()}")
            return self

        def record_stream(self, stream):
            log.append(f"{stream.name} keeps {self.item()}")

    monkeypatch.setattr(torch.cuda, "Stream", Stream)
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: Stream(device, "user"))
    batches = ([torch.tensor(number).as_subclass(Batch)] for number in range(2))
    for _ in range(2):
        for [batch] in devices.to_device(batches, torch.device("cuda:1")):
            log.append(f"{streams[-1]} steps on {batch.item()}")
    devices._copy_stream.cache_clear()
    assert streams_made == [torch.device("cuda:1")]
    uses = ["user waits for side after copy {}", "user keeps {}", "user steps on {}"]
    assert log == ["copy 0", "copy 1", *(use.format(number) for number in (0, 1) for use in uses)]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("transform", [None, lambda patch: patch.clone()])
def test_batches_reach_a_busy_gpu_intact(sample, transform):
    locations = places(sample.pixels, 2000)
    dataset = PatchDataset(sample.path, locations, 64, channels_first=False, transform=transform)
    busy = torch.ones(4096, 4096, device="cuda")
    copies = []
    for batch in PatchLoader(dataset, device="cuda"):
        busy = busy @ busy
        copies.append(batch.clone())
    same(torch.cat(copies).cpu().numpy(), crops(sample.pixels, locations, (64, 64)))
