"""The `%%gradsleuth` cell magic."""

import ast
import contextlib
from collections.abc import Iterator
from typing import Any

from IPython.core import magic_arguments
from IPython.core.error import UsageError as MagicError
from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand

from gradsleuth.integrations.cells import typed_cells
from gradsleuth.launch.cell_code import lines_above, timing, unwrapped
from gradsleuth.messages.errors import UsageError


@magics_class
class WatchMagic(Magics):
    shell: Any

    @magic_arguments.magic_arguments()
    @magic_arguments.argument("name", nargs="?", help="keep the result in this variable")
    @magic_arguments.argument("--select", action="append", help="only these rules or families")
    @magic_arguments.argument("--ignore", action="append", help="not these rules or families")
    @magic_arguments.argument("-v", "--verbose", action="store_true", help="show every check")
    @no_var_expand
    @cell_magic
    def gradsleuth(self, line: str, cell: str) -> Any:
        """Watch the training in this cell, and say what is wrong with it."""
        __tracebackhide__ = True
        options = magic_arguments.parse_argstring(self.gradsleuth, line)
        body, timed = unwrapped(cell)
        *statements, last = self._compiled(body)
        with self._watching(options), timing(timed):
            for statement in statements:
                exec(statement, self.shell.user_global_ns, self.shell.user_ns)
            return eval(last, self.shell.user_global_ns, self.shell.user_ns)

    @contextlib.contextmanager
    def _watching(self, options: Any) -> Iterator[None]:
        from gradsleuth.integrations.watch import Watch

        if options.name is not None and not options.name.isidentifier():
            raise MagicError(f"%%gradsleuth: {options.name!r} is not a variable's name")
        try:
            watch = Watch(select=options.select, ignore=options.ignore, verbose=options.verbose)
        except UsageError as error:
            raise MagicError(f"%%gradsleuth: {error}") from None
        if options.name is not None:
            self.shell.user_ns[options.name] = watch
        with watch:
            yield

    def _compiled(self, body: str) -> list[Any]:
        """The cell's statements, and last the expression whose value the cell shows, if any."""
        cells, compiler = typed_cells(self.shell), self.shell.compile
        code = self.shell.transform_cell(body)
        padding = "\n" * (lines_above(body, cells[-1]) - lines_above(code, code))
        code = padding + code
        name = compiler.cache(code, len(cells) - 1, raw_code=padding + body)
        tree = self.shell.transform_ast(compiler.ast_parse(code, filename=name))
        shown: ast.expr = ast.Constant(None, lineno=1, col_offset=0)
        if tree.body and isinstance(tree.body[-1], ast.Expr):
            shown = tree.body.pop().value
        return [compiler(tree, name, "exec"), compiler(ast.Expression(shown), name, "eval")]
