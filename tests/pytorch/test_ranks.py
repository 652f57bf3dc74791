"""Each patch is seen once an epoch across ranks, under DDP, Lightning and Accelerate."""

import json
import os
import re
import socket
import sys

import pytest
from support import ROOT
from support.daemon import run

# Run these tests in one xdist worker, so that each module fixture's job runs only once.
pytestmark = pytest.mark.xdist_group("ranks")
LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


def torchrun(job, slide, folder):
    """Run a job on two ranks. Maps each name in its results to each rank's result."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    run(*launcher, ROOT / "tests/pytorch/jobs" / job, slide, cwd=folder, env=os.environ | LOOPBACK)
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
    return {name: [rank[name] for rank in ranks] for name in ranks[0]}


@pytest.fixture(scope="module")
def ddp(sample, tmp_path_factory):
    return torchrun("ddp_job.py", sample.path, tmp_path_factory.mktemp("ddp"))


@pytest.mark.parametrize(
    "kind", ["early sampler", "first", "second", "copies", "late", "again", "sampler's second"]
)
def test_ranks_share_an_epoch_equally(ddp, kind):
    first, second = ddp[kind]
    assert len(first["seen"]) == len(second["seen"]) == 11
    assert set(first["seen"] + second["seen"]) == set(range(21))
    assert first["warned"] == second["warned"] == []


def test_ranks_share_bags_and_feature_files(ddp):
    first, second = (rank["seen"] for rank in ddp["bags"])
    assert len(first) == len(second) == 3 and set(first + second) == set(range(5))
    first, second = ddp["features"]
    assert first and second and len({*first, *second}) == len(first + second) == 5


@pytest.mark.parametrize("kind", ["in order, sharded", "list, sharded"])
def test_unshuffled_shares_are_not_padded(ddp, kind):
    assert [rank["seen"] for rank in ddp[kind]] == [list(range(n, 21, 2)) for n in (0, 1)]


@pytest.mark.parametrize(
    ("kind", "difference"),
    [
        ("other slides", "rank 0 has the slide 'b.svs', which rank 1 lacks"),
        ("other slide order", "different orders"),
        ("other files", "'c.svs' is another file"),
        ("other counts", "patches of 'sample.svs' is 1[01] on rank"),
        ("other locations", "differ in their locations"),
        ("other sizes", r"patch size is .*\[9, 9\] on rank 1"),
        ("other mpp", r"mpp is .*\[2.0\] on rank 1"),
        ("other classes", r"classes is .*\['b', 'a'\] on rank 1"),
        ("other after agreeing", "20 on rank 1"),
        ("other, in order", "3 on rank 1"),
        ("other orders", "shuffle='blocks' on rank 1"),
    ],
)
def test_ranks_whose_datasets_differ_are_told_how(ddp, kind, difference):
    for rank in ddp[kind]:
        assert re.search(f"datasets differ.*{difference}.*shard=False", rank["error"])


def test_random_patches_resume_under_torchdata(ddp):
    first, second = ddp["torchdata"]
    assert first["resumed"] == first["whole"] and second["resumed"] == second["whole"]
    assert len({str(batch) for batch in first["whole"] + second["whole"]}) == 12


def test_each_epoch_has_a_new_order(ddp):
    assert ddp["first"][0]["seen"] != ddp["second"][0]["seen"]
    assert ddp["sampler's first"][0]["seen"] != ddp["sampler's second"][0]["seen"]


def test_a_sampler_without_a_group_follows_the_launcher_and_warns(ddp):
    for rank, later in zip(ddp["sampler without group"], ddp["early sampler"], strict=True):
        assert rank["seen"] == later["seen"] and "WORLD_SIZE" in rank["warned"][0]


@pytest.mark.parametrize(
    ("kind", "count", "reason"),
    [
        ("no group", 21, "no process group"),
        ("in order", 21, "does not shuffle"),
        ("list", 3, "no DistributedSampler"),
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
def forked(cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("forked")
    job = ROOT / "tests/pytorch/jobs/forked_ranks_job.py"
    run(sys.executable, job, cohort / "normal", cwd=folder, env=os.environ | LOOPBACK)
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}


@pytest.mark.parametrize("kind", ["shuffle", "blocks", "sampler", "in order", "by slide"])
def test_eight_ranks_share_an_epoch(forked, kind):
    shares = [forked[f"eight-{rank}"][kind] for rank in range(8)]
    expected = sorted(forked["eight-0"]["all"])
    assert len(expected) % 8 and set(map(tuple, sum(shares, []))) == set(map(tuple, expected))
    if kind in ("in order", "by slide"):
        assert sorted(sum(shares, [])) == expected
    else:
        assert set(map(len, shares)) == {len(expected) // 8 + 1}


def test_all_eight_ranks_learn_that_one_lacks_a_slide(forked):
    for rank in range(8):
        assert "'b.svs', which rank 5 lacks" in forked[f"eight-{rank}"]["one differs"]


def test_a_rank_that_never_comes_is_an_error_after_the_groups_timeout(forked):
    error, seconds = forked["absent-0"]
    assert re.match("WaitTimeoutError: rank 0 waited 4 s.* for rank 1 ", error) and seconds >= 4


def test_a_rank_goes_on_after_rank_0_has_exited(forked):
    count, counts, [warning] = forked["outlived-1"]
    assert counts == [-(-count // 2), count, count // 2] and "store is gone" in warning


@pytest.fixture(scope="module")
def accelerate(sample, tmp_path_factory):
    return torchrun("accelerate_job.py", sample.path, tmp_path_factory.mktemp("accelerate"))


@pytest.mark.parametrize(
    "kind",
    [
        "shuffled",
        "in order",
        "sampler",
        "DataLoader",
        "DataLoader's sampler",
        "DataLoader's blocks",
    ],
)
def test_accelerate_shards_each_loader_once(accelerate, kind):
    first, second = accelerate[kind]
    for own, other in zip(first, second, strict=True):
        assert len(own) == 12 and sorted(own + other) == [[0, n, 0] for n in range(24)]
    assert (first[0] == first[1]) == (kind == "in order")


def test_accelerate_leaves_a_loader_that_is_told_not_to_shard(accelerate):
    assert [len(rank[0]) for rank in accelerate["not sharded"]] == [24, 24]


@pytest.mark.parametrize("kind", ["endless", "endless DataLoader"])
def test_accelerate_gives_each_rank_other_random_patches(accelerate, kind):
    assert len({tuple(row) for rank in accelerate[kind] for own in rank for row in own}) == 48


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
