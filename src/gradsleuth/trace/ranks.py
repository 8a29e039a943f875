"""Tells the processes of a job apart before any of them has joined a process group."""

from collections.abc import Mapping

# Each launcher's own way, the innermost first: srun may start torchrun, or Lightning's launcher.
_NAMES = (
    ("RANK",),
    ("LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_NODEID"),
    ("OMPI_COMM_WORLD_RANK",),
    ("PMIX_RANK",),
    ("PMI_RANK",),
    ("MV2_COMM_WORLD_RANK",),
    ("JSM_NAMESPACE_RANK",),
    ("HOROVOD_RANK",),
    ("SLURM_PROCID",),
)


def rank_label(environment: Mapping[str, str]) -> str:
    """A text that differs between the ranks of a job, and is the same in every execution."""
    for names in _NAMES:
        if names[0] in environment:
            return " ".join(environment[name] for name in names if name in environment)
    return "None"
