"""Progress bars in a log, without standard error, and across a fork."""

import multiprocessing
import sys
import threading

from tilecache._common.progress import ProgressBar, progress_bar


def count_to(total, **options):
    with progress_bar("counting", total, **options) as bar:
        while bar.n < total and not bar.disable:
            bar.update()


def test_a_log_gets_whole_lines_and_no_repeats(capsys):
    count_to(3, done=1)
    count_to(2, done=2)
    lines = capsys.readouterr().err.split("\n")
    counts = [line.removeprefix("tilecache: counting: ").partition(" in ")[0] for line in lines]
    assert counts == ["1/3", "3/3", "2/2", ""]


def test_no_standard_error_is_needed(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    count_to(1000)


def test_a_child_does_not_inherit_a_held_lock():
    child = multiprocessing.get_context("fork").Process(target=count_to, args=(1000,), daemon=True)
    with ProgressBar.get_lock():
        starter = threading.Thread(target=child.start)
        starter.start()
        starter.join()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
