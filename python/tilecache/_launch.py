"""What the launcher or the process group says of this process's job."""

import os
import socket

import torch.distributed as distributed

_JOB_VARIABLES = (
    *("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"),
    "SLURM_JOB_ID",
)


def in_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank_and_count() -> tuple[int, int]:
    """By the process group or, before there is one, by the launcher's variables."""
    if in_group():
        return distributed.get_rank(), distributed.get_world_size()
    rank = os.environ.get("RANK", "")
    ranks = os.environ.get("WORLD_SIZE", "")
    if rank.isdecimal() and ranks.isdecimal() and int(rank) < int(ranks):
        return int(rank), int(ranks)
    return 0, 1


def job_name() -> list[str]:
    """What the ranks of a job agree on, and no other job that runs at the same time."""
    name = [os.environ.get(variable, "") for variable in _JOB_VARIABLES]
    address, port = name[:2]
    if not port or address in ("", "localhost", "::1", "0.0.0.0") or address.startswith("127."):
        name.append(socket.gethostname())
    # Ranks that meet through a file or an address of their own have at least one launcher.
    return name if port else [*name, str(os.getppid())]
