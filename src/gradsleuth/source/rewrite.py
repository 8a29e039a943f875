"""Applies changes to one file with libcst, which keeps every other character as it was."""

import ast
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from gradsleuth.source import layout, tree
from gradsleuth.source.edits import (
    After,
    Before,
    CannotEdit,
    CodeChange,
    Decorate,
    Keyword,
    Move,
    Parameter,
    Remove,
    Replace,
    Unwrap,
    Wrap,
)
from gradsleuth.source.names import bound_names

# New code may use these without asking whether the file imports them.
_IMPORTED_ON_DEMAND = ("copy", "itertools", "math", "numpy", "torch")
_TIGHT = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.Attribute, ast.Starred)
_LOOSE = (
    cst.BinaryOperation,
    cst.UnaryOperation,
    cst.Comparison,
    cst.BooleanOperation,
    cst.IfExp,
    cst.Lambda,
)
_WORD = re.compile(r'"[\w. ]*"')


def rewrite(file: tree.File, changes: Sequence[CodeChange]) -> str:
    try:
        wrapper = MetadataWrapper(cst.parse_module(file.text), unsafe_skip_copy=True)
        if wrapper.module.code != file.text:
            raise CannotEdit("its layout would not survive")
        return wrapper.module.visit(
            _Rewriter(file, wrapper, [*_imports(file, changes), *changes])
        ).code
    except (cst.ParserSyntaxError, cst.CSTValidationError) as error:
        raise CannotEdit(str(error)) from None


def _imports(file: tree.File, changes: Sequence[CodeChange]) -> list[CodeChange]:
    code = "\n".join(getattr(change, "code", "") for change in changes)
    missing = set(_IMPORTED_ON_DEMAND) - bound_names(file.tree)
    wanted = [name for name in sorted(missing) if re.search(rf"(?<![\w.]){name}\.", code)]
    statements = file.tree.body[bool(ast.get_docstring(file.tree)) :]
    usable = [s for s in statements if getattr(s, "module", "") != "__future__"]
    return [Before(usable[0], f"import {name}") for name in wanted]


class _Rewriter(cst.CSTTransformer):
    def __init__(
        self, file: tree.File, wrapper: MetadataWrapper, changes: list[CodeChange]
    ) -> None:
        super().__init__()
        self._file, self._module = file, wrapper.module
        self._positions = wrapper.resolve(PositionProvider)
        self._changes: dict[cst.CSTNode, list[CodeChange]] = defaultdict(list)
        self._above: dict[cst.CSTNode, list[Any]] = defaultdict(list)
        self._below: dict[cst.CSTNode, list[Any]] = defaultdict(list)
        self._gone: set[cst.CSTNode] = set()
        self._moved: set[cst.CSTNode] = set()
        for change in changes:
            self._plan(change)

    def _plan(self, change: CodeChange) -> None:
        if isinstance(change, Before | After):
            side = self._above if isinstance(change, Before) else self._below
            side[self._twin(tree.statement(change.node))] += self._statements(change.code)
        elif isinstance(change, Move):
            moved = self._twin(tree.statement(change.node))
            side = self._below if change.after else self._above
            side[self._twin(tree.statement(change.anchor))].append(self._carried(moved))
            self._gone.add(moved)
        elif isinstance(change, Remove):
            alone = tree.stands_alone(change.node)
            self._gone.add(self._twin(tree.statement(change.node) if alone else change.node))
        else:
            node = tree.statement(change.node) if isinstance(change, Wrap) else change.node
            self._changes[self._twin(node)].append(change)

    def _carried(self, moved: Any) -> Any:
        lines = (node for node in self._positions if isinstance(node, cst.SimpleStatementLine))
        line = next((line for line in lines if list(line.body) == [moved]), None)
        if line is None and isinstance(moved, cst.BaseSmallStatement):
            return layout.line_of(moved)
        moved = line or moved
        self._moved.add(moved)
        return moved.with_changes(leading_lines=layout.own_comments(moved.leading_lines))

    def _twin(self, node: ast.AST) -> cst.CSTNode:
        """libcst's node for one of `ast`'s. It counts characters, and leaves out parentheses."""
        lines = self._file.text.split("\n")
        first, last = (
            (line, len(lines[line - 1].encode()[:column].decode(errors="ignore")))
            for line, column in (tree.start(node), tree.end(node))
        )
        statements = (cst.BaseSmallStatement, cst.BaseCompoundStatement)
        kinds = statements if isinstance(node, ast.stmt) else (cst.BaseExpression,)
        for twin, place in self._positions.items():
            if not isinstance(twin, kinds):
                continue
            opens, closes = place.start, place.end
            if isinstance(twin, cst.Tuple | cst.GeneratorExp) and twin.lpar:
                opens = self._positions[twin.lpar[-1]].start
                closes = self._positions[twin.rpar[0]].end
            if (opens.line, opens.column) == first and (
                isinstance(node, ast.stmt) or (closes.line, closes.column) == last
            ):
                return twin
        raise CannotEdit(f"line {first[0]} cannot be edited")

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        node = updated_node
        if isinstance(node, cst.Call):
            kept = [arg.value not in self._gone for arg in original_node.args]
            node = node.with_changes(args=layout.without(node.args, kept))
        elif isinstance(node, cst.List | cst.Tuple):
            kept = [element.value not in self._gone for element in original_node.elements]
            node = node.with_changes(elements=layout.without(node.elements, kept))
        elif isinstance(node, cst.With):
            kept = [item.item not in self._gone for item in original_node.items]
            node = node.with_changes(items=layout.without(node.items, kept))
        elif isinstance(node, cst.FunctionDef):
            pairs = zip(original_node.decorators, node.decorators, strict=True)
            decorators = [new for old, new in pairs if old.decorator not in self._gone]
            node = node.with_changes(decorators=decorators)
        elif isinstance(node, cst.SimpleStatementSuite):
            return self._suite(original_node, node)
        elif isinstance(node, cst.IndentedBlock | cst.Module):
            return self._block(original_node, node)
        for change in self._changes.get(original_node, ()):
            if isinstance(change, Keyword):
                node = layout.with_keyword(node, change.name, self._expression(change.code))
            elif isinstance(change, Parameter):
                added = [*node.params.kwonly_params, cst.Param(cst.Name(change.name))]
                node = node.with_changes(params=node.params.with_changes(kwonly_params=added))
            elif isinstance(change, Decorate):
                decorator = cst.Decorator(self._expression(change.code))
                node = node.with_changes(decorators=[*node.decorators, decorator])
            elif isinstance(change, Replace) and isinstance(node, cst.BaseExpression):
                node = _fitted(self._expression(change.code), node, change.node)
        return node

    def _block(self, original: Any, block: Any) -> Any:
        body: list[Any] = []
        left: list[cst.EmptyLine] = []
        for old, new in zip(original.body, block.body, strict=True):
            if isinstance(old, cst.SimpleStatementLine):
                lines = self._line(old.body, new)
            else:
                lines = self._statement(old, new)
            # Blank lines and comments stay where they are, unless a move took them along.
            if old in self._moved:
                taken = len(layout.own_comments(new.leading_lines))
                left += new.leading_lines[: len(new.leading_lines) - taken]
            elif not any(line.leading_lines is new.leading_lines for line in lines):
                left += new.leading_lines
            elif lines[0].leading_lines is not new.leading_lines:
                lines = layout.gap_first(lines, new.leading_lines)
            if lines and left:
                lines[0] = lines[0].with_changes(leading_lines=[*left, *lines[0].leading_lines])
                left = []
            body += lines
        comments = [line for line in left if line.comment]
        return block.with_changes(body=body, footer=[*comments, *block.footer])

    def _touched(self, small: cst.CSTNode) -> bool:
        return any(small in plan for plan in (self._changes, self._above, self._below, self._gone))

    def _line(self, smalls: Sequence[cst.CSTNode], line: Any) -> list[Any]:
        if not any(map(self._touched, smalls)):
            return [line]
        parts = [line] if len(smalls) == 1 else layout.split(line)
        pairs = zip(smalls, parts, strict=True)
        return [made for small, part in pairs for made in self._statement(small, part)]

    def _suite(self, original: Any, suite: Any) -> Any:
        """A body on its header's line gets lines of its own if it changes."""
        if not any(map(self._touched, original.body)):
            return suite
        lines = self._line(original.body, cst.SimpleStatementLine(suite.body))
        return cst.IndentedBlock(lines, header=suite.trailing_whitespace)

    def _statement(self, old: cst.CSTNode, new: Any) -> list[Any]:
        lines = [] if old in self._gone else [new]
        for change in self._changes.get(old, ()):
            if isinstance(change, Replace):
                lines = layout.in_place_of(new, self._statements(change.code))
            elif isinstance(change, Unwrap):
                lines = layout.unwrapped(new)
            elif isinstance(change, Wrap):
                lines = [layout.wrapped(self._statements(f"{change.code} pass")[0], lines)]
        return [*self._above.get(old, ()), *lines, *self._below.get(old, ())]

    def _in_style(self, code: str) -> str:
        source = self._file.text
        if source.count("'") <= source.replace('"""', "").count('"'):
            return code
        return _WORD.sub(lambda m: m[0] if m[0] in source else m[0].replace('"', "'"), code)

    def _statements(self, code: str) -> list[Any]:
        """Blocks take the file's own indentation, having none of their own."""
        module = cst.parse_module(f"pass\n{self._in_style(code)}\n")
        return list(module.body[1:])

    def _expression(self, code: str) -> cst.BaseExpression:
        try:
            return cst.parse_expression(self._in_style(code))
        except cst.ParserSyntaxError:
            return cst.parse_expression(f"({self._in_style(code)})")


def _fitted(new: cst.BaseExpression, old: cst.BaseExpression, place: ast.AST) -> cst.BaseExpression:
    """Keep the old parentheses, or add some where the neighbours would bind more tightly."""
    if new.lpar:
        return new
    if old.lpar and not isinstance(old, cst.Tuple | cst.GeneratorExp):
        return new.with_changes(lpar=old.lpar, rpar=old.rpar)
    holder = tree.parent(place)
    indexed = isinstance(holder, ast.Subscript) and holder.value is place
    if isinstance(new, _LOOSE) and (indexed or isinstance(holder, _TIGHT)):
        return new.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    return new
