"""Answers questions about the user's source, as it was saved with the run."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from gradsleuth.findings import Span
from gradsleuth.source import tree
from gradsleuth.source.tree import SomeNode
from gradsleuth.trace.settings import Settings

# A longer expression would swamp the message that quotes it.
MAX_QUOTE = 48
_NEWLINE = re.compile(r"\r\n|\r|\n")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


# A span, the id of a site, or None where it is not known.
Where = Span | int | None


def span_of(file: str, node: ast.expr | ast.stmt | ast.keyword, label: str = "") -> Span:
    end = (node.end_lineno or 0, node.end_col_offset or 0)
    return Span(file, node.lineno, node.col_offset, *end, label)


def labelled(span: Span | None, label: str) -> Span | None:
    return span and replace(span, label=label)


class Code:
    """Every method takes None for a place that is not known, and then gives its default."""

    def __init__(
        self,
        texts: Mapping[str, str],
        sites: Mapping[int, Span] | None = None,
        callers: Mapping[int, int] | None = None,
        settings: Settings | None = None,
        others: Mapping[str, str] | None = None,
    ) -> None:
        """`others` holds texts that are only to be shown, such as those of config files."""
        self.texts, self._others = texts, others or {}
        self.settings = settings or Settings()
        self.sites, self.callers = sites or {}, callers or {}
        self._files: dict[str, tree.File | None] = {}
        self._nodes: dict[Span | None, ast.AST | None] = {}
        self._lines: dict[str, list[str]] = {}
        self._found: dict[type, list[Any]] = {}

    def at(self, site: int, label: str = "") -> Span | None:
        return labelled(self.sites.get(site), label)

    def stack(self, site: int) -> Iterator[Span]:
        """A site, and then the user's lines that led to it."""
        seen = set()
        while site in self.sites and site not in seen:
            seen.add(site)
            yield self.sites[site]
            site = self.callers.get(site, 0)

    def lines(self, file: str) -> list[str]:
        if file not in self._lines:
            self._lines[file] = _NEWLINE.split(self.texts.get(file) or self._others.get(file, ""))
        return self._lines[file]

    def text(self, path: str) -> str | None:
        return self.texts.get(path)

    def file(self, path: str) -> tree.File | None:
        if path not in self._files:
            self._files[path] = tree.parse(path, text) if (text := self.text(path)) else None
        return self._files[path]

    def module(self, path: str) -> ast.Module | None:
        return file.tree if (file := self.file(path)) else None

    @cached_property
    def files(self) -> list[tree.File]:
        return [file for path in self.texts if (file := self.file(path))]

    def find(self, kind: type[SomeNode]) -> list[SomeNode]:
        """In all files, in the order of the source."""
        if kind not in self._found:
            self._found[kind] = [node for f in self.files for node in tree.find(f.tree, kind)]
        return self._found[kind]

    def calls(self, *names: str) -> list[ast.Call]:
        return [call for call in self.find(ast.Call) if tree.called(call) in names]

    def node(self, place: Where) -> ast.AST | None:
        """The smallest node that holds a place."""
        span = self.at(place) if isinstance(place, int) else place
        if span not in self._nodes:
            file = self.file(span.file) if span else None
            self._nodes[span] = tree.at(file, span) if file and span else None
        return self._nodes[span]

    def call_stack(self, site: int) -> list[ast.AST]:
        """The nodes of `stack`."""
        return [node for span in self.stack(site) if (node := self.node(span))]

    def enclosing(self, place: Where, kind: type[SomeNode]) -> SomeNode | None:
        return tree.enclosing(self.node(place), kind)

    def call(self, place: Where) -> ast.Call | None:
        return self.enclosing(place, ast.Call)

    def statement(self, span: Span | None) -> ast.stmt | None:
        return self.enclosing(span, ast.stmt)

    def function(self, span: Span | None) -> ast.AST | None:
        """The function around a span, and None at the top level."""
        return next((n for n in tree.ancestors(self.node(span)) if isinstance(n, _FUNCTIONS)), None)

    def can_break(self, span: Span | None) -> bool:
        """Whether the script can leave a loop around a span early."""
        exits = (node for loop in self.loops(span) for node in ast.walk(loop))
        return any(isinstance(node, ast.Break | ast.Return) for node in exits)

    def loops(self, span: Span | None) -> list[tree.Loop]:
        return tree.loops(self.node(span))

    def quote(self, span: Span | None, node: ast.AST | None, default: str = "") -> str:
        """A node of the span's file as the user wrote it, if that is short."""
        text = (
            ast.get_source_segment(self.texts.get(span.file, ""), node) if span and node else None
        )
        return text if text and len(text) <= MAX_QUOTE and "\n" not in text else default

    def callee(self, span: Span | None, default: str) -> str:
        """`model` in `model(x)`, and in `model.forward(x)`."""
        call = self.call(span)
        return self.quote(span, call and call.func, default).removesuffix(".forward")

    def method(self, span: Span | None) -> str:
        """`step` in `optimizer.step()`."""
        call = self.call(span)
        return call.func.attr if call and isinstance(call.func, ast.Attribute) else ""

    def receiver(self, span: Span | None, method: str, default: str) -> str:
        """`optimizer` in `optimizer.step()`."""
        call = self.call(span)
        if call is None or not isinstance(call.func, ast.Attribute) or call.func.attr != method:
            return default
        return self.quote(span, call.func.value, default)

    def assigned(self, span: Span | None, default: str) -> str:
        """`optimizer` in `optimizer = SGD(...)`."""
        statement = self.statement(span)
        if isinstance(statement, ast.Assign):
            return self.quote(span, statement.targets[0], default)
        if isinstance(statement, ast.AnnAssign):
            return self.quote(span, statement.target, default)
        return default

    def argument(self, span: Span | None, position: int | None, *names: str) -> ast.expr | None:
        return tree.argument(self.call(span), position, *names)

    def narrowed(self, span: Span | None, node: ast.expr | None) -> Span | None:
        """The span of a part, where there is one, with the label of the whole."""
        return span_of(span.file, node, span.label) if span and node else span

    def attribute_assignment(self, span: Span | None, attribute: str) -> Span | None:
        """Where the class around a span sets `self.attribute`."""
        owner = self.enclosing(span, ast.ClassDef)
        for node in ast.walk(owner) if owner and span else ():
            targets = node.targets if isinstance(node, ast.Assign) else []
            targets = [node.target] if isinstance(node, ast.AnnAssign) else targets
            names = (part for target in targets for part in ast.walk(target))
            if any(isinstance(part, ast.Attribute) and part.attr == attribute for part in names):
                assert span is not None and isinstance(node, ast.stmt)
                return span_of(span.file, node, span.label)
        return span

    def no_grad_around(self, site: int) -> Span | None:
        """What switched grad off for a site: a block, a decorator, or failing those a bare call."""
        if found := self.context_around(site, "no_grad|inference_mode|set_grad_enabled"):
            return found
        for file in dict.fromkeys(span.file for span in self.stack(site)):
            for node in ast.walk(self.module(file) or ast.Pass()):
                if isinstance(node, ast.Expr) and "set_grad_enabled(False)" in ast.unparse(node):
                    return span_of(file, node)
        return None

    def context_around(self, site: int, names: str) -> Span | None:
        """A `with` item or decorator of one of some names, around a site or its callers."""
        for span in self.stack(site):
            for node in tree.ancestors(self.node(span)):
                switches = (
                    [i.context_expr for i in node.items] if isinstance(node, ast.With) else []
                )
                if isinstance(node, ast.FunctionDef):
                    switches = node.decorator_list
                for switch in switches:
                    if re.search(rf"\b({names})\b", ast.unparse(switch)):
                        return span_of(span.file, switch)
        return None

    def comments(self, file: str) -> dict[int, str]:
        found = {}
        try:
            for token in tokenize.generate_tokens(io.StringIO(self.texts.get(file, "")).readline):
                if token.type == tokenize.COMMENT:
                    found[token.start[0]] = token.string
        except (tokenize.TokenError, SyntaxError):
            pass
        return found
