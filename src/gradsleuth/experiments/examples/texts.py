"""Tokens as text, cut into passages by what the loss makes of them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradsleuth.experiments.examples.names import Names
from gradsleuth.trace.examples import Passage

# Of a longer passage, so many tokens are shown from each end.
END_TOKENS = 32
MAX_PASSAGES = 200
# A decoder needs the tokens before a passage to get its first space, or its first character, right.
CONTEXT = 4


@dataclass(frozen=True)
class Token:
    id: int
    padding: bool = False
    supervised: bool = False
    label: str = ""


def passages(tokens: Sequence[Token], names: Names) -> tuple[Passage, ...]:
    return tuple(itertools.islice(_passages(tokens, names), MAX_PASSAGES))


def _passages(tokens: Sequence[Token], names: Names) -> Iterator[Passage]:
    ids, start = [token.id for token in tokens], 0
    for (supervised, padding, label), run in itertools.groupby(
        tokens, lambda token: (token.supervised, token.padding, token.label)
    ):
        end = start + len(list(run))
        yield Passage(text_of(ids, names, start, end), end - start, supervised, padding, label)
        start = end


def text_of(ids: list[int], names: Names, start: int = 0, end: int | None = None) -> str:
    end = len(ids) if end is None else end
    if end - start > 3 * END_TOKENS:
        head = text_of(ids, names, start, start + END_TOKENS)
        tail = text_of(ids, names, end - END_TOKENS, end)
        return f"{head} ...({end - start - 2 * END_TOKENS:,} tokens)... {tail}"
    first = max(start - CONTEXT, 0)
    before, whole = (names.decode(ids[first:last]).rstrip("\ufffd") for last in (start, end))
    return whole[len(before) :] if whole.startswith(before) else names.decode(ids[start:end])
