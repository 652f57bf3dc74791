"""Each loom model fails when an ordering that it relies on is weakened."""

import os
import re
import shutil
import subprocess

import pytest
from support import ROOT, SOAK

pytestmark = pytest.mark.skipif(not SOAK, reason="it is part of scripts/soak")


@pytest.mark.parametrize(
    ("file", "function", "ordering", "model"),
    [
        ("slot", "begin_write", r"fence\(Ordering::Release\);", "not_torn"),
        ("slot", "publish", "Ordering::Release", "not_torn"),
        ("slot", "begin_read", r"fence\(Ordering::Acquire\);", "not_torn"),
        ("slot", "is_unchanged", r"fence\(Ordering::Acquire\);", "not_torn"),
        ("index", "candidates", r"fence\(Ordering::Acquire\);", "entries_move"),
        ("index", "insert", "Ordering::Release", "entries_move"),
        ("index", "remove", "Ordering::Release", "entries_move"),
        ("ring", "publish", "Ordering::Release", "wraps"),
        ("ring", "peek", "Ordering::Acquire", "wraps"),
        ("ring", "publish", r"fence\(Ordering::SeqCst\);", "is_woken"),
        ("ring", "prepare_to_sleep", r"fence\(Ordering::SeqCst\);", "is_woken"),
    ],
)
def test_a_weaker_ordering_fails(tmp_path, file, function, ordering, model):
    shutil.copytree(ROOT / "protocol", tmp_path / "protocol", copy_function=shutil.copy)
    shutil.copy(ROOT / "Cargo.lock", tmp_path)
    workspace = (ROOT / "Cargo.toml").read_text()
    (tmp_path / "Cargo.toml").write_text(
        re.sub("members = .*", 'members = ["protocol"]', workspace)
    )
    source = tmp_path / f"protocol/src/{file}.rs"
    weaker = "" if "fence" in ordering else "Ordering::Relaxed"
    pattern = rf"(?s)(fn {function}\(.*?){ordering}"
    source.write_text(re.sub(pattern, rf"\1{weaker}", source.read_text(), count=1))
    done = subprocess.run(
        ["cargo", "test", "--test=loom", f"--target-dir={ROOT}/target/weakened", model],
        cwd=tmp_path,
        env=os.environ | {"RUSTFLAGS": "--cfg loom"},
        capture_output=True,
        text=True,
    )
    assert done.returncode and "running 1 test" in done.stdout, done.stdout + done.stderr
