"""Keeps what looks like a secret out of a saved run. Masking too much costs little."""

import itertools
import re
from collections.abc import Iterable

MASK = "***"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# `token_dropout` and `key_dim` are no secrets, so those two count only at the end of a name.
_NAME = re.compile(
    r"pass(word|wd|phrase)|secret|credential|webhook|cookie|\b(pwd|auth|authorization|bearer|dsn)\b"
    r"|(token|\b(api|access|private)?key|\bapi ?keys|\bpass|\bsig|\bsignature)$"
)
_VALUE = re.compile(
    r"(?<=://)[^/\s@]+(?=@)"  # The user and password of a URL.
    r"|(?<=Bearer )\S+|-----BEGIN[\s\S]*"
    r"|\b(?:sk-|hf_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|eyJ)[\w.-]{16,}"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|(?<![A-Za-z0-9])(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{24,}"
)
# It looks ahead for the value, since that may hold a pair of its own, as a URL does.
_PAIR = re.compile(
    r"""(?<![\w.-])(?:(--[\w.-]+)\s+(?!-)|([\w.-]+)["']?\s*[=:]\s*)"""
    r"""(?=("[^"]*"|'[^']*'|[^\s,&}]+))"""
)


def is_secret_name(name: str) -> bool:
    words = (" ".join(_WORD.findall(part)).lower() for part in name.split("."))
    return any(map(_NAME.search, words))


def has_secret_value(text: str) -> bool:
    return bool(_VALUE.search(text))


def is_secret(name: str, value: object) -> bool:
    if value is None or isinstance(value, bool):
        return False
    return is_secret_name(name) or (isinstance(value, str) and masked(value) != value)


def masked(text: str) -> str:
    for match in reversed(list(_PAIR.finditer(text))):
        if is_secret_name(match[1] or match[2]):
            text = text[: match.start(3)] + MASK + text[match.end(3) :]
    return masked_values(text)


def masked_values(text: str) -> str:
    """Only what is a secret by its looks, whatever it is called."""
    return _VALUE.sub(MASK, text)


def masked_command(words: Iterable[str]) -> tuple[str, ...]:
    """Word for word, so that each keeps its position."""
    return tuple(_masked_word(*pair) for pair in itertools.pairwise(["", *words]))


def _masked_word(before: str, word: str) -> str:
    name, equals, _ = word.partition("=")
    if re.fullmatch(r"-[\w.-]+", before) and is_secret_name(before) and not word.startswith("--"):
        return MASK
    if equals and re.fullmatch(r"[\w.+~-]+", name) and is_secret_name(name):
        return f"{name}={MASK}"
    return masked(word)
