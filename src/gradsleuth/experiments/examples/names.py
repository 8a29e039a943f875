"""Finds what the script calls its tokens and its classes, without running any of its code."""

import contextlib
import itertools
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from gradsleuth.probe.packages import USER
from gradsleuth.probe.sites import Sites, frames_from

# A mapping says which id is which. A list does so only by its order, so its name must say more.
_OF_TOKENS = re.compile(r"(?i)vocab|itos|stoi|i2[swct]|[swct]2i|word|char|tok")
_OF_CLASSES = re.compile(r"(?i)class|label|tag|categor")
_ORDERED = re.compile(r"(?i)classes_?|class_names|itos|(id|idx|index)(2|_to_)\w+")
# For each library's tokenizer: its number of tokens, and the options that keep special ones.
_TOKENIZERS: dict[str, tuple[Callable[[Any], int], dict[str, bool]]] = {
    "transformers.PreTrainedTokenizerBase": (len, {"clean_up_tokenization_spaces": False}),
    "tokenizers.Tokenizer": (lambda own: own.get_vocab_size(), {"skip_special_tokens": False}),
    "tiktoken.Encoding": (lambda own: own.n_vocab, {}),
}
# A dataset may lie within a Subset within a wrapper.
_NESTING = 3
MAX_VARIABLES = 1000


@dataclass(frozen=True)
class Names:
    # The variable or attribute that holds them.
    source: str
    size: int
    are_classes: bool
    decode: Callable[[list[int]], str]

    def of(self, id: int) -> str:
        return self.decode([id]).strip()


IDS = Names("", 0, False, lambda ids: "".join(f" {id}" for id in ids))


def names_around(dataset: Any, collate: Any, module: Any, sites: Sites) -> list[Names]:
    """Those of the loader's own dataset first, then the model's, then the script's variables."""
    owners = []
    for _ in range(_NESTING):
        owners.append(("dataset", dataset))
        dataset = _attributes(dataset).get("dataset")
    owners += [("collate_fn", collate), ("model", module)]
    owners.append(("model.config", _attributes(module).get("config")))
    variables = [
        variable
        for frame in frames_from(sys._getframe())
        if sites.package(frame.f_code) is USER
        for space in (frame.f_locals, frame.f_globals)
        for variable in itertools.islice(list(space.items()), MAX_VARIABLES)
    ]
    found = {}
    for name, value in (*_within(owners), *variables, *_within(variables)):
        if id(value) not in found and (names := _names(str(name), value)) is not None:
            found[id(value)] = names
    return list(found.values())


def vocabulary(found: Iterable[Names], size: int) -> Names:
    """An embedding is often a little larger than its vocabulary."""
    near = (
        names for names in found if not names.are_classes and size <= 2 * names.size <= 4 * size
    )
    return min(near, key=lambda names: abs(names.size - size), default=IDS)


def class_names(found: Iterable[Names], size: int) -> Names:
    return next((names for names in found if names.are_classes and names.size == size), IDS)


def _within(owners: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for owner, value in owners:
        for name, inner in itertools.islice(list(_attributes(value).items()), MAX_VARIABLES):
            yield f"{owner}.{name}", inner


def _attributes(value: Any) -> dict[str, Any]:
    """`getattr` would wake a lazy proxy."""
    if not issubclass(type(value), type | types.ModuleType):
        with contextlib.suppress(AttributeError):
            return dict(object.__getattribute__(value, "__dict__"))
    return {}


def _names(source: str, value: Any) -> Names | None:
    for base in type(value).__mro__:
        if known := _TOKENIZERS.get(f"{str(base.__module__).partition('.')[0]}.{base.__name__}"):
            return Names(source, known[0](value), False, _decoder(value, known[1]))
    name = source.rpartition(".")[2]
    are_classes = bool(_OF_CLASSES.search(name))
    if not (are_classes or _OF_TOKENS.search(name)) or not (table := _table(name, value)):
        return None
    # Transformers gives every model such names.
    if table.get(0) == "LABEL_0":
        return None
    gap = "" if 2 * sum(len(text) == 1 for text in table.values()) > len(table) else " "

    def decode(ids: list[int]) -> str:
        return "".join(gap + table.get(id, f"<{id}>") for id in ids)

    return Names(source, len(table), are_classes, decode)


def _decoder(tokenizer: Any, options: dict[str, bool]) -> Callable[[list[int]], str]:
    def decode(ids: list[int]) -> str:
        try:
            return str(tokenizer.decode(ids, **options))
        except Exception:  # The model may know ids that the tokenizer does not.
            return IDS.decode(ids)

    return decode


def _table(name: str, value: Any) -> dict[int, str]:
    """Empty unless it pairs each of some ids with a text of its own."""
    pairs: list[tuple[Any, Any]] = []
    if issubclass(type(value), dict):
        pairs = [(a, b) if type(a) is int else (b, a) for a, b in dict.items(value)]
    elif _ORDERED.fullmatch(name) and type(value).__name__ in ("list", "tuple", "ndarray"):
        pairs = list(enumerate(value)) if getattr(value, "ndim", 1) == 1 else []
    if not all(type(id) is int and issubclass(type(text), str) for id, text in pairs):
        return {}
    table = {id: str(text) for id, text in pairs}
    is_numbering = len(table) == len(set(table.values())) == len(pairs) > 1
    # Counts of each class are a mapping from text to numbers too.
    return table if is_numbering and min(table) >= 0 and max(table) < 2 * len(table) else {}
