"""Takes secrets out of text that quotes Python, where `key = self.key(x)` is none."""

import ast
import os
import re
from collections.abc import Iterable, Iterator

from gradsleuth.sandbox.environment import secrets_in
from gradsleuth.source import tree
from gradsleuth.trace.masking import MASK, is_secret_name, masked, masked_values

# A shorter secret is masked only between quotes, since its letters may stand anywhere.
MIN_BARE = 8
# A smaller number under a name such as `pad_token` is an index, and no PIN.
MIN_PIN = 100_000
_QUOTED = re.compile(r"""(['"])(.*?)(\1|$)""")


class Censor:
    """It knows the secrets in the environment and in the user's Python files."""

    def __init__(self, sources: Iterable[str]) -> None:
        self._sources = list(sources)
        found = {secret for text in self._sources for secret in _literals(text)}
        found |= {os.environ[n] for n in secrets_in(os.environ) if len(os.environ[n]) >= MIN_BARE}
        lines = {line.strip() for secret in found for line in secret.splitlines()} - {""}
        self._secrets = sorted(lines, key=len, reverse=True)

    def code(self, line: str) -> str:
        for secret in self._secrets:
            for quote in [""] if len(secret) >= MIN_BARE or _is_pin(secret) else "'\"":
                line = line.replace(quote + secret + quote, quote + MASK + quote)
        code, mark, comment = line.partition("#")
        return masked_values(code) + mark + masked(comment)

    def prose(self, line: str) -> str:
        return masked(self.code(line))

    def error(self, line: str, diff: str = "") -> str:
        """What an error quotes may be a row of the data, unless the code says it too."""

        def kept(match: re.Match[str]) -> str:
            is_code = any(match[2] in text for text in (diff, *self._sources))
            return match[0] if is_code else f"{match[1]}{MASK}{match[3]}"

        return self.prose(_QUOTED.sub(kept, line))


def _is_pin(text: str) -> bool:
    return text.isdecimal() and len(text) >= len(str(MIN_PIN))


def _literals(source: str) -> Iterator[str]:
    file = tree.parse("", source)
    for node in tree.find(file.tree, ast.Constant) if file else ():
        value = node.value.decode(errors="replace") if type(node.value) is bytes else node.value
        if isinstance(value, str) or (type(value) is int and value >= MIN_PIN):
            if any(map(is_secret_name, _names(node))):
                # An escape makes the source differ from the value.
                yield from (str(value), repr(value).strip("'\""))
            elif isinstance(value, str):
                yield from (line for line in value.splitlines() if masked(line) != line)
                yield from [value] * ("-----BEGIN" in value)


def _names(node: ast.AST) -> Iterator[str]:
    """What a literal is called: by a target, a keyword, a key, or the option that it belongs to."""
    match parent := tree.parent(node):
        case ast.Assign(targets):
            yield from map(ast.unparse, targets)
        case ast.AnnAssign(target):
            yield ast.unparse(target)
        case ast.keyword(name):
            yield from _names(parent) if name == "default" else [name or ""]
        case ast.Dict(keys, values) if node in values:
            yield ast.unparse(keys[values.index(node)] or ast.Constant(""))
        case ast.arguments(posonlyargs=first, args=rest, defaults=defaults):
            pairs = [
                *zip([*first, *rest][::-1], defaults[::-1], strict=False),
                *zip(parent.kwonlyargs, parent.kw_defaults, strict=True),
            ]
            yield from (one.arg for one, default in pairs if default is node)
        case ast.Call(args=[ast.Constant(str(name)) as first, *_]) if first is not node:
            yield name
        case ast.Call() if tree.called(parent) == "login":
            yield "password"
        case ast.Tuple() | ast.List() | ast.BoolOp() | ast.BinOp() | ast.IfExp() | ast.JoinedStr():
            yield from _names(parent)
