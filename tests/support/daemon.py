"""Daemons and commands for tests to run."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import tilecache

PROGRAM = str(Path(sys.executable).with_name("tilecache"))


def command(*arguments, **environment):
    return subprocess.run(
        [PROGRAM, *map(os.fspath, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
    )


def run(*arguments, **options):
    """Run a program that must succeed, and return its output."""
    done = subprocess.run(arguments, capture_output=True, **{"text": True, **options})
    assert done.returncode == 0, f"{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def python(code, *arguments, **environment):
    """Start `code` in a separate interpreter, and return the process."""
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    output, _ = process.communicate(timeout=200)
    assert process.returncode == 0, output
    return output


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never became true"
        time.sleep(0.01)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def open_files(pid):
    folder = f"/proc/{pid}/fd"
    return [os.path.realpath(f"{folder}/{name}") for name in os.listdir(folder)]


def is_listening(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(path) == 0


class Daemon:
    """`tilecache serve` on a socket of its own. `prefix` is a command that runs it."""

    def __init__(self, memory="64MiB", prefix=(), program=PROGRAM, **environment):
        self.folder = tempfile.TemporaryDirectory()
        self.socket = f"{self.folder.name}/socket"
        self._command = [*prefix, program, "serve", "--socket", self.socket, "--memory", memory]
        self._environment = os.environ | environment
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, env=self._environment)
        wait_until(lambda: is_listening(self.socket) or self.process.poll() is not None)
        assert self.process.poll() is None

    def connect(self, **options):
        return tilecache.connect(self.socket, autostart=False, **options)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self.folder.cleanup()
