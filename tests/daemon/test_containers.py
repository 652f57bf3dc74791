"""A job's ranks in mount namespaces of their own, as `srun apptainer exec` starts them."""

import ast
import os
import re
import shlex
import subprocess
import sys
import time

import numpy as np
import pytest
from support.daemon import PROGRAM, has_ended, wait_until
from support.dicom import write_dicom
from support.ome_zarr import write_rgb
from support.pixels import DEFLATE, picture, write_pyramid

UNSHARE = ["unshare", "--map-current-user", "--keep-caps", "--mount"]
pytestmark = pytest.mark.skipif(
    subprocess.run([*UNSHARE, "true"], capture_output=True).returncode != 0,
    reason="cannot make a mount namespace",
)
RANK = """
import pickle, sys, numpy as np, tilecache
def value(slide):
    slide = tilecache.open(slide) if isinstance(slide, str) else slide
    return np.unique(slide.read_region((0, 0), 0, 64)).tolist()
def daemon():
    return tilecache.stats()["pid"]
for line in sys.stdin:
    try:
        print(repr(eval(line)), flush=True)
    except tilecache.TileCacheError as error:
        print(repr(f"{type(error).__name__}: {error}"), flush=True)
"""


class Rank:
    """An interpreter in a container, in which each (source, target) of `binds` is mounted."""

    def __init__(self, binds, environment):
        commands = (shlex.join(["mount", "--bind", *map(str, bind)]) for bind in binds)
        mounts = "".join(f"{command} && " for command in commands)
        self.process = subprocess.Popen(
            [*UNSHARE, "sh", "-c", f'{mounts}exec "$@"', "-", sys.executable, "-c", RANK],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return ast.literal_eval(self.process.stdout.readline())

    def exit(self):
        """Returns what the rank printed on standard error."""
        return self.process.communicate(timeout=30)[1]


@pytest.fixture
def start(request):
    job = f"test-{os.getpid()}-{id(request)}"
    ranks = []

    def start(*binds, **variables):
        settings = {"TILECACHE_SOCKET": "", "TILECACHE_MEMORY": "16MiB", "SLURM_JOB_ID": job}
        ranks.append(Rank(binds, os.environ | settings | variables))
        return ranks[-1]

    yield start
    for rank in ranks:
        rank.process.kill()
        rank.process.wait()


def write_plain(path, value):
    path.parent.mkdir(exist_ok=True)
    return write_pyramid(path, np.full((64, 64, 3), value, "u1"), steps=[1], codec=DEFLATE)


def test_ranks_share_a_daemon_although_their_other_mounts_differ(start, tmp_path):
    shared = write_plain(tmp_path / "a.tif", 1)
    write_dicom(series := tmp_path / "a.dcm", picture(256, 256))
    for name in ("image", "other"):
        (tmp_path / name).mkdir()
    first, second = start(), start((tmp_path / "other", tmp_path / "image"))
    assert first(f"value('{shared}')") == second(f"value('{shared}')") == [1]
    assert first(f"value('{series}')") == second(f"value('{series}')")
    assert second("value('/nowhere.svs')").startswith("NotFoundError")
    assert first("daemon()") == second("daemon()")
    assert second("tilecache.stats()['hits']") > 0
    assert second.exit() == ""


def test_containers_outside_a_job_have_their_own_daemons(start):
    first, second = (start(SLURM_JOB_ID="") for _ in range(2))
    assert first("daemon()") != second("daemon()")


@pytest.mark.parametrize(
    "read",
    [
        "value(path)",
        "value(tilecache.open_many([path])[0])",
        "value(pickle.loads(saved))",
        "np.unique(next(tilecache.batches(pickle.loads(saved), [(0, 0)], 9))).tolist()",
    ],
)
def test_a_rank_never_reads_another_containers_file(start, tmp_path, read):
    """The files have the same size and header, as a handle's fingerprint demands."""
    paths = [tmp_path / name / "a.tif" for name in ("one", "two")]
    for value, path in enumerate(paths, 1):
        pixels = np.full((512, 512, 3), value, "u1")
        pixels[256:] = 0
        path.parent.mkdir()
        write_pyramid(path, pixels, steps=[1], codec=DEFLATE)
    first, second = start(), start((paths[1].parent, paths[0].parent))
    assert first(f"value('{paths[0]}')") == [1]
    saved = first(f"pickle.dumps(tilecache.open('{paths[0]}'))")
    found = second(f"(lambda path, saved: {read})('{paths[0]}', {saved!r})")
    assert found == [2] or ("saved" in read and found.startswith("FileChangedError"))
    assert first(f"value('{paths[0]}')") == [1]
    assert first("daemon()") != second("daemon()")
    assert re.fullmatch(r".*another container, where .*/one.* differs.*\n", second.exit())


def test_a_handle_from_a_container_that_has_ended_is_checked(start, tmp_path):
    """The next container usually gets the number of the ended one's namespace."""
    paths = [write_plain(tmp_path / name / "a.tif", n) for n, name in enumerate(("one", "two"))]
    start()("daemon()")
    first = start()
    assert first(f"value('{paths[0]}')") == [0]
    saved = first(f"pickle.dumps(tilecache.open('{paths[0]}'))")
    first.exit()
    time.sleep(0.2)
    assert start((paths[1], paths[0]))(f"value(pickle.loads({saved!r}))") != [0]


def test_a_wrapper_that_starts_daemons_in_other_containers_gives_an_error(start, tmp_path):
    path = write_plain(tmp_path / "private/a.tif", 1)
    hide = f'mount -t tmpfs none {path.parent} && exec "$@"'
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(
        f'#!/bin/sh\nexec {shlex.join([*UNSHARE, "sh", "-c", hide, "-", PROGRAM])} "$@"'
    )
    wrapper.chmod(0o700)
    rank = start(TILECACHE_PROGRAM=str(wrapper))
    assert "another container" in rank(f"value('{path}')")


def test_two_daemons_do_not_keep_their_container_alive(start, free_socket):
    rank = start()
    daemons = rank(f"daemon(), tilecache.connect('{free_socket}').stats()['pid']")
    rank.exit()
    wait_until(lambda: all(map(has_ended, daemons)), 10)


def test_a_file_that_only_the_rank_has_is_found(start, tmp_path):
    shared = write_plain(tmp_path / "shared.tif", 1)
    write_plain(tmp_path / "private/a.tif", 2)
    (tmp_path / "empty").mkdir()
    first, second = start(), start((tmp_path / "private", tmp_path / "empty"))
    first("daemon()")
    second(f"globals().update(earlier=tilecache.open('{shared}'))")
    assert second(f"value('{tmp_path}/empty/a.tif')") == [2]
    assert second("value(earlier)") == [1]
    assert first(f"value('{tmp_path}/empty/a.tif')").startswith("NotFoundError")


def test_the_members_of_an_image_are_compared_too(start, tmp_path):
    for value in (1, 2):
        write_rgb(tmp_path / f"{value}.zarr", np.full((64, 64, 3), value, "u1"))
    first, second = start(), start((tmp_path / "2.zarr/0", tmp_path / "1.zarr/0"))
    assert [rank(f"value('{tmp_path}/1.zarr')") for rank in (first, second)] == [[1], [2]]


def test_without_autostart_another_file_is_an_error(start, daemon, tmp_path):
    paths = [write_plain(tmp_path / name / "a.tif", 1) for name in ("one", "two")]
    rank = start((paths[1], paths[0]), TILECACHE_SOCKET=daemon.socket, TILECACHE_AUTOSTART="0")
    assert re.match("DaemonError.*another container.*one/a.tif", rank(f"value('{paths[0]}')"))
    assert rank(f"value('{paths[1]}')") == [1]


def test_the_daemon_ends_with_its_container_and_the_other_ranks_go_on(start, sample):
    ranks = [start() for _ in range(5)]
    endless = f"tilecache.batches(tilecache.open('{sample.path}'), [(0, 0)] * 99_999, 700, 0, 1)"
    expected = sample.pixels[:700, :700].sum()
    ranks[0]("daemon()")
    ranks[-1](f"globals().update(batches={endless})")
    daemon = ranks[0]("daemon()")
    while len(ranks) > 1:
        namespace = os.readlink(f"/proc/{daemon}/ns/mnt")
        [owner] = [it for it in ranks if os.readlink(f"/proc/{it.process.pid}/ns/mnt") == namespace]
        if owner is ranks[-1]:
            break
        ranks.remove(owner)
        assert owner.exit() == ""
        # An idle daemon would stay for 30 s.
        wait_until(lambda daemon=daemon: has_ended(daemon), 10)
        daemon = ranks[0]("daemon()")
        assert ranks[-1]("[int(next(batches).sum()) for _ in range(20)]") == [expected] * 20
    for rank in ranks:
        assert rank.exit() == ""
    wait_until(lambda: has_ended(daemon), 10)
