"""This process's rank and job, from the process group or the launcher's environment."""

import os
import socket
import sys

_MAX_LIKELY_GPUS = 8
_JOB_VARIABLES = (
    *("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"),
    "SLURM_JOB_ID",
)


def has_process_group() -> bool:
    # A program that has not imported PyTorch has no group, and should not pay for the import.
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def rank_and_world_size() -> tuple[int, int]:
    """Ask the process group or, before there is one, read RANK and WORLD_SIZE."""
    if has_process_group():
        distributed = sys.modules["torch.distributed"]
        return distributed.get_rank(), distributed.get_world_size()
    rank = os.environ.get("RANK", "")
    ranks = os.environ.get("WORLD_SIZE", "")
    if rank.isdecimal() and ranks.isdecimal() and int(rank) < int(ranks):
        return int(rank), int(ranks)
    return 0, 1


def ranks_on_machine() -> int:
    """LOCAL_WORLD_SIZE if the launcher sets it, or else an upper estimate."""
    _, ranks = rank_and_world_size()
    local = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(1, min(ranks, int(local) if local.isdecimal() else _MAX_LIKELY_GPUS))


def job_identity() -> list[str]:
    """Strings that are equal on all ranks of a job, and differ between concurrent jobs."""
    name = [os.environ.get(variable, "") for variable in _JOB_VARIABLES]
    address, port = name[:2]
    if not port or address in ("", "localhost", "::1", "0.0.0.0") or address.startswith("127."):
        name.append(socket.gethostname())
    # Without MASTER_PORT, as in a file rendezvous, the ranks still share a parent process.
    return name if port else [*name, str(os.getppid())]
