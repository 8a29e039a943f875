"""Measure what `gradsleuth run` costs a training on a GPU.

Run: python benchmarks/cost_gpu.py [WORKLOAD ...] [--seconds 10] [--rounds 3]

Processes that share a GPU take turns on it, so these run one after the other: plain and watched in
turn, and a last plain one. The clock around the loop is compared, and the plain runs' spread shown.
"""

import argparse
import os
import statistics
import tempfile

from cost_processes import MEGABYTE, PYTHON, WATCHED, check_watched, together, workload

# The steps of two trials. Their difference leaves out the time that the GPU takes to warm up.
TRIALS = {"mlp": (100, 2000), "transformer": (20, 300), "large-transformer": (5, 30)}


def measure(name, options) -> str:
    def run(launcher, steps):
        return together(workload(launcher, name, steps), scratch=options.scratch, variables={})[0]

    few, many = TRIALS[name]
    step = (run(PYTHON, many).said["loop"] - run(PYTHON, few).said["loop"]) / (many - few)
    steps = round(options.seconds / step)
    plain, watched = [run(PYTHON, steps)], []
    for _ in range(options.rounds):
        watched.append(run(WATCHED, steps))
        check_watched(watched[-1], steps)
        plain.append(run(PYTHON, steps))
    usual = statistics.median(one.said["loop"] for one in plain)
    ratios, spread = (
        " ".join(f"{one.said['loop'] / usual:.3f}" for one in runs) for runs in (watched, plain)
    )
    before, after = (runs[0].said["peak"] / MEGABYTE for runs in (plain, watched))
    return (
        f"{steps:,} steps of {1e3 * usual / steps:.2f} ms: watched {ratios}; plain {spread}; "
        f"peak {before:,.0f} MB plain, {after:,.0f} MB watched"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"any of: {', '.join(TRIALS)}")
    parser.add_argument("--seconds", type=float, default=10, help="of training in each run")
    parser.add_argument("--rounds", type=int, default=3, help="watched runs of each workload")
    options = parser.parse_args()
    os.environ["DEVICE"] = "cuda"
    with tempfile.TemporaryDirectory(prefix="gradsleuth-cost-") as options.scratch:
        for name in options.names or TRIALS:
            print(f"{name:<19}{measure(name, options)}", flush=True)


if __name__ == "__main__":
    main()
