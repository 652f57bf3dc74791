"""`tilecache doctor`."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest
from support.daemon import PROGRAM, command, is_listening

import tilecache


def doctor(*prefix, **environment):
    done = subprocess.run(
        [*prefix, PROGRAM, "doctor", "--json"], env=os.environ | environment, capture_output=True
    )
    report = json.loads(done.stdout)
    assert done.returncode == any(finding["error"] for finding in report.values())
    return report


def test_a_sound_machine_is_described_and_no_daemon_is_started(free_socket):
    report = doctor(TILECACHE_SOCKET=free_socket)
    values = {name: finding["value"] for name, finding in report.items()}
    assert not any(finding["error"] for finding in report.values())
    assert values["tilecache"].startswith(tilecache.__version__)
    assert f"numpy {np.__version__}" in values["python"]
    assert os.uname().release in values["system"] and "memfd yes" in values["kernel_features"]
    assert values["openslide"].startswith("4.") and "openslide_bin" in values["openslide"]
    assert values["cpus"].startswith(f"{tilecache.stats()['threads']} for this process")
    assert (values["socket"].split(",")[0], values["daemon"]) == (free_socket, "not running")
    assert not is_listening(free_socket)
    text = command("doctor", TILECACHE_SOCKET=free_socket).stdout
    assert all(values[name] in text for name in ("tilecache", "simd", "memory_limit", "settings"))


def test_a_running_daemon_is_compared_with_the_settings(daemon):
    found = doctor(TILECACHE_SOCKET=daemon.socket, TILECACHE_MEMORY="1G")["daemon"]
    assert f"pid {daemon.process.pid}," in found["value"] and "tilecache stop" in found["warning"]
    daemon.process.send_signal(signal.SIGSTOP)
    assert "stopped" in doctor(TILECACHE_SOCKET=daemon.socket)["daemon"]["error"]


def test_the_caches_are_measured(tmp_path):
    caches = {
        "disk_cache": ("TILECACHE_DISK", "tilecache-1-0/ab"),
        "tissue_cache": ("TILECACHE_TISSUE", "tissue-1/000"),
        "prepared_volumes": ("TILECACHE_PREPARED", "prepared-2/abc"),
    }
    for mebibytes, (_, folder) in enumerate(caches.values(), 1):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "file").write_bytes(os.urandom(mebibytes << 20))
    report = doctor(**{variable: str(tmp_path) for variable, _ in caches.values()})
    for mebibytes, name in enumerate(caches, 1):
        assert report[name]["value"].startswith(f"{mebibytes} MiB in {tmp_path}")


@pytest.mark.parametrize(
    ("prefix", "variables", "name", "kind", "advice"),
    [
        ([], {"TILECACHE_MEMORY": "lots"}, "settings", "error", "TILECACHE_MEMORY"),
        ([], {"TILECACHE_TIMEOUT": "0"}, "settings", "error", "TILECACHE_TIMEOUT"),
        (["prlimit", f"--as={2**30}"], {"TILECACHE_MEMORY": "2G"}, "settings", "error", "lower"),
        (["prlimit", "--nofile=256"], {}, "open_files_limit", "warning", "ulimit -Hn"),
        (["prlimit", "--nproc=8"], {}, "thread_limit", "warning", "pids.max"),
        (["taskset", "-c", str(min(os.sched_getaffinity(0)))], {}, "cpus", "warning", "ask for"),
        ([], {"TILECACHE_SOCKET": "/nowhere/socket"}, "socket", "error", "folder is missing"),
        ([], {"TILECACHE_SOCKET": "@" + "x" * 200}, "socket", "error", "too long"),
        ([], {"TILECACHE_SOCKET": "@none", "TILECACHE_AUTOSTART": "0"}, "daemon", "error", "serve"),
        ([], {"TILECACHE_OPENSLIDE": "/nowhere.so"}, "openslide", "error", "TILECACHE_OPENSLIDE"),
        ([], {"TILECACHE_TISSUE": "/dev/null/a"}, "tissue_cache", "warning", "another folder"),
        ([], {"TILECACHE_DISK_SIZE": "big"}, "disk_cache", "error", "TILECACHE_DISK_SIZE"),
    ],
)
def test_what_is_wrong_comes_with_what_to_change(prefix, variables, name, kind, advice):
    assert advice in doctor(*prefix, **variables)[name][kind]


def test_the_report_is_safe_to_print_and_to_share():
    variables = {"TILECACHE_LOG": "\x1b[2J\n", "TILECACHE_URL": "https://a/b?sig=secret"}
    text = command("doctor", **variables, AWS_SECRET_ACCESS_KEY="secret").stdout
    assert "TILECACHE_LOG" in text and "\x1b" not in text and "secret" not in text
