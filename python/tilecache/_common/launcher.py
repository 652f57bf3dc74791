"""This process's rank and job, from the process group or the launcher's environment."""

import os
import socket

import torch.distributed as distributed

_JOB_VARIABLES = (
    *("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"),
    "SLURM_JOB_ID",
)


def has_process_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank_and_world_size() -> tuple[int, int]:
    """Ask the process group or, before there is one, read RANK and WORLD_SIZE."""
    if has_process_group():
        return distributed.get_rank(), distributed.get_world_size()
    rank = os.environ.get("RANK", "")
    ranks = os.environ.get("WORLD_SIZE", "")
    if rank.isdecimal() and ranks.isdecimal() and int(rank) < int(ranks):
        return int(rank), int(ranks)
    return 0, 1


def job_identity() -> list[str]:
    """Strings that are equal on all ranks of a job, and differ between concurrent jobs."""
    name = [os.environ.get(variable, "") for variable in _JOB_VARIABLES]
    address, port = name[:2]
    if not port or address in ("", "localhost", "::1", "0.0.0.0") or address.startswith("127."):
        name.append(socket.gethostname())
    # Without MASTER_PORT, as in a file rendezvous, the ranks still share a parent process.
    return name if port else [*name, str(os.getppid())]
