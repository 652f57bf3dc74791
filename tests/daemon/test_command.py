"""The `tilecache` command."""

import json
import os
import pty
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from support.daemon import PROGRAM, Daemon, command
from support.pixels import crop, edit_chunk, openslide_level, same

import tilecache


def on_a_terminal(*arguments, until):
    """Run the command on a pseudo-terminal, and return its output up to the text `until`."""
    ours, theirs = pty.openpty()
    environment, shown = os.environ | {"TERM": "xterm"}, ""
    with subprocess.Popen(
        [PROGRAM, *arguments], stdout=theirs, stderr=theirs, env=environment
    ) as run:
        os.close(theirs)
        while not until(shown):
            shown += os.read(ours, 4096).decode(errors="replace")
        run.terminate()
    os.close(ours)
    return shown


def test_version_help_and_completions():
    assert all(word in command("--version").stdout for word in ("protocol version 12", "JPEG 2000"))
    for name in ("serve", "stats", "info", "read", "warm", "generate", "completions"):
        assert f"tilecache {name} " in command(name, "--help").stdout.split("Example")[1]
    script = command("completions", "bash").stdout
    assert "--prometheus" in script
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


def test_exit_codes(sample, free_socket):
    cases = [
        (["info", "gone.svs"], 1, "no such file"),
        (["serve", "--memory", "lots"], 2, "not a size"),
        (["serve", "--socket", free_socket, "--memory", "1k"], 2, "too small"),
        (["read", sample.path, "--at=0,0", "--size=1,1", "--level=7", "-o-"], 2, "no level 7"),
        (["stats", "--socket", free_socket], 3, "no daemon is running"),
    ]
    for arguments, code, message in cases:
        done = command(*arguments)
        assert (done.returncode, done.stdout) == (code, "") and message in done.stderr


def test_read_saves_a_png(sample, tmp_path):
    done = command(
        "read",
        sample.path,
        "--at",
        "-8,40",
        "--size",
        "50,30",
        "--level",
        "1",
        "-o",
        tmp_path / "a.png",
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    same(np.asarray(Image.open(tmp_path / "a.png")), crop(sample.level1, (-2, 10), (50, 30)))


def test_info_checks_a_cohort(sample, tmp_path):
    bad = shutil.copy(sample.path, tmp_path / "bad.svs")
    edit_chunk(bad, "TileByteCounts", 10, lambda count: count // 2)
    np.save(volume := tmp_path / "a.npy", np.zeros((4, 5, 6), "f4"))
    assert command("info", sample.path, bad, volume).returncode == 0
    done = command("info", "--verify", sample.path, bad, volume)
    assert done.returncode == 1 and "bad.svs: level 0, tile (1, 1)" in done.stderr
    assert done.stdout.splitlines()[-1].startswith(
        "3 files: 2 readable (1 aperio, 1 npy), 1 failed"
    )
    slide, volume = map(json.loads, command("info", "--json", bad, volume).stdout.splitlines())
    assert (slide["level_dimensions"], slide["mpp"]) == ([[2000, 1600], [500, 400]], 0.5)
    assert volume["shape"] == [1, 4, 5, 6]


def test_text_from_files_stays_text(sample, tmp_path):
    (odd := tmp_path / '\x1b[2J"\n.svs').symlink_to(sample.path)
    assert json.loads(command("info", "--json", odd).stdout)["path"] == str(odd)
    done = command("info", odd, f"{odd}-gone")
    assert "\x1b" not in done.stdout + done.stderr and done.stderr.count("\n") == 1


def test_warm_makes_hits_and_says_what_does_not_fit(daemon, sample, tmp_path):
    np.save(volume := tmp_path / "a.npy", np.ones((70, 70, 70), "f4"))
    done = command("warm", sample.path, volume, "--socket", daemon.socket)
    assert (done.returncode, done.stderr) == (0, "")
    cache = daemon.connect()
    cache.open(sample.path).read_region((0, 0), 0, 2000)
    cache.open_volume(volume).read((0, 0, 0), 70)
    assert cache.stats()["misses"] == 0
    with Daemon("2MiB") as small:
        assert "do not fit" in command("warm", sample.path, "--socket", small.socket).stderr


def test_stats_for_people_and_machines(daemon, sample):
    slide = daemon.connect().open(sample.path)
    for _ in range(4):
        slide.read_region((0, 0), 0, 9)

    def stats(*flags):
        return command("stats", "--socket", daemon.socket, *flags).stdout

    assert all(word in stats() for word in ("3 hits, 1 misses", "decoder load", "p99", "advice"))
    assert json.loads(stats("--json"))["hit_rate"] == 0.75
    families = text_string_to_metric_families(stats("--prometheus"))
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert (values["tilecache_hits_total"], values["tilecache_patches_total"]) == (3, 4)
    assert values["tilecache_miss_seconds_count"] == 1
    assert values["tilecache_miss_seconds_sum"] == pytest.approx(values["tilecache_miss_seconds"])
    assert "\x1b[2J" in on_a_terminal(
        "stats", "--watch", until=lambda text: text.count("advice") > 1
    )
    assert command("stop", "--socket", daemon.socket).returncode == daemon.process.wait(20) == 0


@pytest.mark.parametrize("side", [1, 1000])
def test_generated_slides_are_ones_that_openslide_reads(tmp_path, side):
    assert command("generate", tmp_path / "a.svs", f"--side={side}").returncode == 0
    found = tilecache.open(tmp_path / "a.svs").read_region((0, 0), 0, side)
    same(found, openslide_level(tmp_path / "a.svs"))
    assert "exists" in command("generate", tmp_path / "a.svs").stderr
