import struct
import zlib

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gradsleuth.trace.file import MAGIC, PREAMBLE, Reader, TraceError, Writer, frame
from gradsleuth.trace.loop import Cycle, Tally, Window
from gradsleuth.trace.process import Header, SourceFile

RECORDS = [
    Header(1, 2.0),
    SourceFile("täst.py", "x = 1\n"),
    Window(1, 0, 1, 0, float("inf"), 0.0, 1.0, (0.1,)),
    Tally(Cycle(1, 2, stale=True), 3, 0, 2),
]
WHOLE = PREAMBLE + b"".join(map(frame, RECORDS))
quick = settings(
    derandomize=True,
    max_examples=300,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.fixture
def read(tmp_path):
    def read(data):
        (path := tmp_path / "1.trace").write_bytes(data)
        return list(Reader(path).read())

    return read


def framed(payload):
    return struct.pack("<II", len(payload), zlib.crc32(payload)) + payload


def test_a_growing_trace_gives_each_record_once(tmp_path):
    writer, reader = Writer(tmp_path / "1.trace"), Reader(tmp_path / "1.trace")
    for batch in (RECORDS[:1], [], RECORDS[1:]):
        writer.write(batch)
        assert list(reader.read()) == batch


def test_a_trace_cut_at_any_byte_gives_the_records_before_the_cut(read):
    ends = [len(PREAMBLE) + sum(len(frame(r)) for r in RECORDS[: n + 1]) for n in range(4)]
    for cut in range(len(WHOLE) + 1):
        assert read(WHOLE[:cut]) == RECORDS[: sum(end <= cut for end in ends)]


@quick
@given(st.integers(len(PREAMBLE), len(WHOLE) - 1), st.integers(1, 255))
def test_a_damaged_byte_never_gives_a_wrong_record(read, position, change):
    data = bytearray(WHOLE)
    data[position] ^= change
    try:
        records = read(bytes(data))
    except TraceError as error:
        assert "is damaged at byte" in str(error)
    else:
        assert len(records) < len(RECORDS) and records == RECORDS[: len(records)]


@quick
@given(st.binary(max_size=40))
def test_any_payload_is_a_record_or_a_clear_error(read, payload):
    with pytest.raises(TraceError, match="damaged"):
        read(PREAMBLE + framed(payload))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (MAGIC + struct.pack("<I", 2), "has format 2.*upgrade gradsleuth"),
        (b"import torch\n", "is not a gradsleuth trace"),
        (PREAMBLE + struct.pack("<II", 1 << 31, 0), "claims 2,147,483,648 bytes"),
        (PREAMBLE + framed(b"\x81\xa1x" * 100_000), "damaged"),
    ],
    ids=["newer", "foreign", "huge", "deep"],
)
def test_a_file_that_cannot_be_read_says_why(read, data, message):
    with pytest.raises(TraceError, match=message):
        read(data)


def test_records_events_and_fields_of_a_later_release_are_skipped(read):
    later = [
        {"type": "Novelty", "x": 1},
        {"type": "Tally", "event": {"type": "Novelty"}, "count": 1, "first": 0, "last": 0},
        {"type": "Header", "pid": 1, "started": 2.0, "extra": [1]},
    ]
    frames = (framed(msgspec.msgpack.encode(record)) for record in later)
    assert read(PREAMBLE + b"".join(frames)) == [Header(1, 2.0)]
