"""What the rules that compare ranks share."""

from gradsleuth.analysis.ranks import Replica, jobs, teams
from gradsleuth.analysis.run import Run
from gradsleuth.rules.rule import NotChecked
from gradsleuth.trace.stacks import Job


def teams_led_by(run: Run) -> list[list[Replica]]:
    """Each job is compared once, when its lowest rank is judged."""
    if not run.all(Job):
        raise NotChecked("it needs a job of several processes")
    lowest = next(peer.progress.rank for peer in run.peers if peer.all(Job))
    led = [job for job in jobs(run.peers) if job[0] is run] if run.progress.rank == lowest else []
    found = [team for job in led for team in teams(job)]
    if not found:
        raise NotChecked("no two ranks were seen to train the same parameters")
    return found
