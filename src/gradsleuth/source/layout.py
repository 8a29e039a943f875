"""Keeps commas, comments and blank lines in their places as libcst nodes come and go."""

from collections.abc import Sequence
from typing import Any

import libcst as cst

_DEFAULT = cst.MaybeSentinel.DEFAULT
_TIGHT_EQUAL = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


def without(items: Sequence[Any], kept: Sequence[bool]) -> Sequence[Any]:
    """Arguments or elements. The new last one takes over what stood before the closing bracket."""
    left = [item for item, keep in zip(items, kept, strict=True) if keep]
    if left and not kept[-1]:
        comma, own = items[-1].comma, getattr(left[-1].comma, "whitespace_after", None)
        closing = getattr(comma, "whitespace_after", None)
        space = {}
        if isinstance(items[-1], cst.Arg):
            space = {"whitespace_after_arg": items[-1].whitespace_after_arg}
        if isinstance(own, cst.ParenthesizedWhitespace):
            if isinstance(closing, cst.ParenthesizedWhitespace):
                closing = closing.with_changes(first_line=own.first_line)
                comma = comma.with_changes(whitespace_after=closing)
            elif own.first_line.comment:
                return left
        left[-1] = left[-1].with_changes(comma=comma, **space)
    return left


def with_keyword(call: cst.Call, name: str, value: cst.BaseExpression) -> cst.Call:
    args = list(call.args)
    for index, arg in enumerate(args):
        if arg.keyword is not None and arg.keyword.value == name:
            args[index] = arg.with_changes(value=value)
            return call.with_changes(args=args)
    new = cst.Arg(value, cst.Name(name), _TIGHT_EQUAL)
    if not args:
        return call.with_changes(args=[new])
    last = args[-1]
    if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
        brackets = {"lpar": [cst.LeftParen()], "rpar": [cst.RightParen()]}
        last = last.with_changes(value=last.value.with_changes(**brackets))
    closing = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else None
    opening = call.whitespace_before_args
    comma: Any = _DEFAULT
    new = new.with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
    if isinstance(closing, cst.ParenthesizedWhitespace) and isinstance(
        opening, cst.ParenthesizedWhitespace
    ):
        # One argument to a line: the new one gets its own, and a comment stays on the old one's.
        comma = cst.Comma(whitespace_after=closing.with_changes(last_line=opening.last_line))
        bare = closing.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
        new = new.with_changes(comma=cst.Comma(whitespace_after=bare))
    last = last.with_changes(comma=comma, whitespace_after_arg=cst.SimpleWhitespace(""))
    return call.with_changes(args=[*args[:-1], last, new])


def line_of(small: cst.BaseSmallStatement) -> cst.SimpleStatementLine:
    return cst.SimpleStatementLine([small.with_changes(semicolon=_DEFAULT)])


def split(line: cst.SimpleStatementLine) -> list[cst.SimpleStatementLine]:
    """One line for each of the statements that semicolons joined."""
    lines = [line_of(small) for small in line.body]
    lines[0] = lines[0].with_changes(leading_lines=line.leading_lines)
    lines[-1] = lines[-1].with_changes(trailing_whitespace=line.trailing_whitespace)
    return lines


def own_comments(leading: Sequence[cst.EmptyLine]) -> list[cst.EmptyLine]:
    """The comments that stand directly above a statement."""
    blank = max((index for index, line in enumerate(leading) if not line.comment), default=-1)
    return list(leading[blank + 1 :])


def gap_first(lines: list[Any], leading: Sequence[cst.EmptyLine]) -> list[Any]:
    """Statements added above another go between its comments and the blank lines before them."""
    own = own_comments(leading)
    gap = leading[: len(leading) - len(own)]
    first, *rest = lines
    return [
        first.with_changes(leading_lines=[*gap, *first.leading_lines]),
        *(s.with_changes(leading_lines=own) if s.leading_lines is leading else s for s in rest),
    ]


def in_place_of(old: Any, lines: list[Any]) -> list[Any]:
    lines[0] = lines[0].with_changes(leading_lines=old.leading_lines)
    if isinstance(old, cst.SimpleStatementLine) and isinstance(lines[0], cst.SimpleStatementLine):
        lines[0] = lines[0].with_changes(trailing_whitespace=old.trailing_whitespace)
    return lines


def wrapped(header: Any, lines: list[Any]) -> Any:
    first, *rest = lines
    inner = cst.IndentedBlock([first.with_changes(leading_lines=()), *rest])
    return header.with_changes(body=inner, leading_lines=first.leading_lines)


def unwrapped(compound: Any) -> list[Any]:
    inner = compound.body
    if isinstance(inner, cst.SimpleStatementSuite):
        return [cst.SimpleStatementLine(inner.body, (), inner.trailing_whitespace)]
    first, *rest = inner.body
    header = [cst.EmptyLine(comment=inner.header.comment)] if inner.header.comment else []
    return [first.with_changes(leading_lines=[*header, *first.leading_lines]), *rest]
