"""Feed `gradsleuth report` mutated copies of saved runs, and list the ways in which it crashes.

Run: python benchmarks/fuzz_trace.py SAVED_RUN ... [--cases 1000] [--seed 0]

Most mutations keep their checksums valid, so that they get past the reader to the rules and the
reports. A case passes if it ends in a report or in one clear message.
"""

import argparse
import contextlib
import io
import math
import random
import re
import shutil
import signal
import struct
import sys
import tempfile
import traceback
import zlib
from collections import Counter
from pathlib import Path

import msgspec

from gradsleuth import cli
from gradsleuth.trace.file import PREAMBLE, SUFFIX, Reader

VALUES = {
    bool: (True, False),
    int: (0, 1, -1, 2, 999, 2**31, 2**63 - 1, -(2**63)),
    float: (0.0, -1.0, math.nan, math.inf, -math.inf, 1e308, -1e308, 5e-324),
    str: ("", "\x1b[2J", "<script>", "\0", "\n\n", "é" * 3000, "../..", "{}%s"),
}
# A page takes as long as fifty other reports.
HTML_EVERY = 25
SLOW_S = 3.0


class TooSlow(BaseException):
    pass


def give_up(*_):
    raise TooSlow


def mutated(value, rng):
    if isinstance(value, dict) and len(value) > 1:
        key = rng.choice([key for key in value if key != "type"])
        if rng.random() < 0.1:
            return {k: v for k, v in value.items() if k != key}
        return {**value, key: mutated(value[key], rng)}
    if isinstance(value, list | tuple) and value:
        index = rng.randrange(len(value))
        changed = [*value[:index], mutated(value[index], rng), *value[index + 1 :]]
        return rng.choice([changed, changed, [], value[:index], [*value, *value]])
    if rng.random() < 0.02:
        return rng.choice([None, [], {}, "", 0])
    return rng.choice(VALUES.get(type(value), (None,)))


def mutated_trace(records, rng) -> bytes:
    records = list(records)
    for _ in range(rng.randint(1, 4)):
        # By kind, since most records of a trace are of two or three kinds.
        kind = rng.choice(sorted({record["type"] for record in records}))
        places = [i for i, record in enumerate(records) if record["type"] == kind]
        how, seed = rng.random(), rng.random()
        if how < 0.1 and len(places) < len(records):
            records = [record for record in records if record["type"] != kind]
        elif how < 0.15:
            records = records[: rng.randint(1, len(records))]
        else:
            for place in places if how < 0.5 else [rng.choice([places[-1], rng.choice(places)])]:
                records[place] = mutated(records[place], random.Random(seed))
    payloads = [msgspec.msgpack.encode(record) for record in records]
    if rng.random() < 0.1:
        place = rng.randrange(len(payloads))
        payloads[place] = scrambled(payloads[place], rng)
    data = PREAMBLE + b"".join(struct.pack("<II", len(p), zlib.crc32(p)) + p for p in payloads)
    return scrambled(data, rng) if rng.random() < 0.05 else data


def scrambled(data: bytes, rng) -> bytes:
    start = rng.randrange(len(data))
    return data[:start] + rng.randbytes(rng.randint(0, 4)) + data[start + rng.randint(0, 4) :]


def outcome(folder: Path, html: bool) -> str:
    files = ["--json", folder / "out.json", "--sarif", folder / "out.sarif"]
    files += ["--html", folder / "out.html"] if html else []
    output = io.StringIO()
    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, SLOW_S * (5 if html else 1))
    try:
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            status = cli.main(["report", str(folder), "-v", *map(str, files)])
    except (Exception, TooSlow) as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if "gradsleuth" in frame.filename][-1]
        return f"CRASH {type(error).__name__} at {Path(ours.filename).name}:{ours.lineno}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    if "\x1b" in output.getvalue():
        return "CRASH an escape sequence reached the terminal"
    if caught := re.search(r"cannot report on \S+ \((\w+)", output.getvalue()):
        return f"refused by the last resort, after a {caught[1]}"
    if "cannot write" in output.getvalue():
        return "a report that could not be made, with the reason"
    return "refused, with the reason" if status else "reported"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    options = parser.parse_args()
    traces = sorted(trace for run in options.runs for trace in run.glob(f"*{SUFFIX}"))
    originals = [(trace, msgspec.to_builtins(list(Reader(trace).read()))) for trace in traces]
    outcomes = Counter()
    for seed in range(options.seed, options.seed + options.cases):
        trace, records = (rng := random.Random(seed)).choice(originals)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(shutil.copytree(trace.parent, Path(scratch, "run")))
            (folder / trace.name).write_bytes(mutated_trace(records, rng))
            if rng.random() < 0.05:
                manifest = folder / "run.json"
                manifest.write_bytes(scrambled(manifest.read_bytes(), rng))
            outcomes[found := outcome(folder, html=seed % HTML_EVERY == 0)] += 1
        if outcomes[found] == 1:
            print(f"seed {seed}: {found}", flush=True)
    for found, count in outcomes.most_common():
        print(f"{count:>6}  {found}")
    return any(found.startswith("CRASH") for found in outcomes)


if __name__ == "__main__":
    sys.exit(main())
