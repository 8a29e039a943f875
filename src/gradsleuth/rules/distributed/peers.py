"""What the rules that compare ranks share."""

from gradsleuth.analysis.ranks import Replica, common_steps, jobs, teams
from gradsleuth.analysis.run import Run
from gradsleuth.rules.subjects import observed, present
from gradsleuth.trace.stacks import Job

# A difference between ranks must show at this many looks in a row, up to the last.
MIN_LOOKS = 3


def teams_led_by(run: Run) -> list[list[Replica]]:
    """Each job is compared once, when its lowest rank is judged."""
    present(run.all(Job), "it needs a job of several processes")
    lowest = next(peer.progress.rank for peer in run.peers if peer.all(Job))
    led = [job for job in jobs(run.peers) if job[0] is run] if run.progress.rank == lowest else []
    found = [team for job in led for team in teams(job)]
    return observed(found, "no two ranks were seen to train the same parameters")


def teams_compared(run: Run) -> list[list[Replica]]:
    teams = (team for team in teams_led_by(run) if len(common_steps(team)) >= MIN_LOOKS)
    return observed(teams, f"the ranks were compared at fewer than {MIN_LOOKS} steps")
