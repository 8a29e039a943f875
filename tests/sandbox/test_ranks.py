import pytest

from gradsleuth.trace.ranks import rank_label

JOBS = {
    "torchrun": [{"RANK": rank, "LOCAL_RANK": "0"} for rank in "01"],
    "torchrun under srun": [{"RANK": rank, "SLURM_PROCID": "0"} for rank in "01"],
    "srun": [{"SLURM_PROCID": rank} for rank in "01"],
    "mpirun": [{"OMPI_COMM_WORLD_RANK": rank, "SLURM_PROCID": "0"} for rank in "01"],
    # Its first rank is the process that the user started, which had no such variable then.
    "lightning": [{}, {"LOCAL_RANK": "1", "NODE_RANK": "0"}, {"LOCAL_RANK": "1", "NODE_RANK": "1"}],
}


@pytest.mark.parametrize("job", JOBS)
def test_every_rank_has_a_label_of_its_own(job):
    assert len({rank_label(environment) for environment in JOBS[job]}) == len(JOBS[job])
