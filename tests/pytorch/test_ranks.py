"""Each patch is seen once an epoch across ranks, under plain DDP and under Lightning."""

import json
import os
import socket
import sys

import pytest
from support import ROOT
from support.daemon import run

# Run these tests in one xdist worker, so that each module fixture's job runs only once.
pytestmark = pytest.mark.xdist_group("ranks")
LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.fixture(scope="module")
def ddp(sample, tmp_path_factory):
    """Maps each kind of loader to the patches and the warnings of each rank."""
    folder = tmp_path_factory.mktemp("ddp")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    job = ROOT / "tests/pytorch/jobs/ddp_job.py"
    run(*torchrun, job, sample.path, cwd=folder, env=os.environ | LOOPBACK)
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
    return {name: [rank[name] for rank in ranks if name in rank] for name in ranks[0]}


@pytest.mark.parametrize("kind", ["early sampler", "first", "second", "in order, sharded"])
def test_ranks_share_an_epoch_equally(ddp, kind):
    first, second = ddp[kind]
    assert len(first["seen"]) == len(second["seen"]) == 11
    assert set(first["seen"] + second["seen"]) == set(range(21))
    assert first["warned"] == second["warned"] == []


def test_each_epoch_has_a_new_order(ddp):
    assert ddp["first"][0]["seen"] != ddp["second"][0]["seen"]


def test_a_sampler_without_a_group_follows_the_launcher_and_warns(ddp):
    for rank, later in zip(ddp["sampler without group"], ddp["early sampler"], strict=True):
        assert rank["seen"] == later["seen"] and "WORLD_SIZE" in rank["warned"][0]


@pytest.mark.parametrize(
    ("kind", "count", "reason"),
    [
        ("no group", 21, "no process group"),
        ("own datasets", 10, "other datasets"),
        ("in order", 21, "does not shuffle"),
        ("list", 3, "no DistributedSampler"),
        ("alone", 6, "in time"),
    ],
)
def test_a_loader_that_cannot_safely_shard_reads_everything_and_warns(ddp, kind, count, reason):
    for rank in ddp[kind]:
        [warning] = rank["warned"]
        assert len(set(rank["seen"])) == count and reason in warning and "shard=True" in warning


def test_sharding_can_be_turned_off(ddp):
    for rank in ddp["not sharded"]:
        assert (sorted(rank["seen"]), rank["warned"]) == (list(range(21)), [])


@pytest.fixture(scope="module")
def lightning(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lightning")
    job = ROOT / "tests/pytorch/jobs/lightning_job.py"
    run(sys.executable, job, sample.path, cwd=folder, env=os.environ | LOOPBACK)
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}


@pytest.mark.parametrize("kind", ["shuffle", "sampler", "dataloader"])
def test_a_lightning_trainer_on_two_ranks(lightning, kind):
    whole, resumed = (
        [lightning[f"{kind}-{run}-{n}"] for n in (0, 1)] for run in ("whole", "resumed")
    )
    for epoch in "012":
        assert sorted(whole[0][epoch] + whole[1][epoch]) == list(range(48))
        assert len(whole[0][epoch]) == 24
    validated = [lightning[f"{kind}-whole-{n}-validated"] for n in (0, 1)]
    assert validated == [3 * list(range(n, 48, 2)) for n in (0, 1)]
    assert len({tuple(order) for order in whole[0].values()}) == 3
    assert resumed == [{epoch: rank[epoch] for epoch in "12"} for rank in whole]


@pytest.fixture(scope="module")
def resuming(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("resuming")
    job = ROOT / "tests/pytorch/jobs/resuming_job.py"
    run(sys.executable, job, sample.path, cwd=folder, env=os.environ | LOOPBACK)
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}


@pytest.mark.parametrize(
    "kind", ["shuffle", "blocks", "sampler", "limited", "endless", "endless in epochs"]
)
def test_lightning_resumes_each_rank_at_its_next_batch(resuming, kind):
    whole = [resuming[f"{kind}-0-{rank}"] for rank in (0, 1)]
    assert len(whole[0]) == 8 and not any(batch in whole[1] for batch in whole[0])
    for step in (4, 5, 7):
        found = [resuming[f"{kind}-{step}-{rank}"] for rank in (0, 1)]
        assert found == [batches[step:] for batches in whole], step
