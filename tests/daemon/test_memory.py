"""The memory benchmarks at a tenth of their size, with the limits that the docs promise."""

import json
import sys

import pytest
from support import ROOT
from support.daemon import run

pytestmark = pytest.mark.alone


def measure(scenario):
    return json.loads(
        run(sys.executable, ROOT / "benches/memory.py", "--quick", "--scenarios", scenario)
    )


def test_memory_does_not_grow_with_patches():
    assert max(measure("open_slides")["growth_percent"]) < 1


def test_a_workers_memory_is_level_over_an_epoch():
    private = measure("epoch")["private_mib"]
    assert private[-1] - private[1] < 5


def test_iterators_leave_nothing_behind():
    figures = measure("iterators")
    assert figures["growth_mib"] < 5 and figures["pinned"] == figures["slots_held"] == 0


def test_the_daemon_is_small_whatever_the_number_of_slides():
    figures = measure("many_slides")
    assert figures["images"] == 1000 and figures["peak_mib_outside_arena"] <= 96
