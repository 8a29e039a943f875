"""Ways to rewrite a correct script so that it stays correct."""

import ast
import re
import textwrap
from collections.abc import Callable

from mutation.script import LOSSES, Script, called, receiver

# Each gives the new source, which is the old one where the rewrite does not apply.
REWRITES: dict[str, Callable[[Script], str]] = {}


def rewrite(function):
    REWRITES[function.__name__.replace("_", "-")] = function
    return function


def _renamed(s: Script, names: dict[str, str]) -> str:
    uses = (node for node in s.nodes if isinstance(node, ast.Name) and node.id in names)
    return s.edited(s.replace(node, names[node.id]) for node in uses)


@rewrite
def aliased_imports(s: Script) -> str:
    names = {"torch": "th", "nn": "layers_", "F": "fn_"}
    imports = "import torch as th, torch.nn as layers_, torch.nn.functional as fn_\n"
    return re.sub("(?m)^(?=import )", imports, _renamed(s, names), count=1)


@rewrite
def renamed_variables(s: Script) -> str:
    stored = {n.id for n in s.nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    # These are also spelt where a name is not a variable: as a keyword, a field or an import.
    kept = {node.arg for node in s.nodes if isinstance(node, ast.arg | ast.keyword)}
    kept |= {node.attr for node in s.nodes if isinstance(node, ast.Attribute)}
    kept |= {node.asname or node.name for node in s.nodes if isinstance(node, ast.alias)}
    names = {name: f"v{number}" for number, name in enumerate(sorted(stored - kept))}
    tree = ast.parse(s.source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return ast.unparse(tree) + "\n"


@rewrite
def module_losses(s: Script) -> str:
    return s.edited(
        s.replace(loss.func, f"torch.nn.{LOSSES[called(loss)]}()")
        for loss in s.losses()
        if called(loss) in LOSSES and not loss.keywords
    )


@rewrite
def cross_entropy_in_two_parts(s: Script) -> str:
    edits = []
    for loss in s.losses("cross_entropy"):
        if called(loss) == "cross_entropy":
            edits.append(s.replace(loss.func, "torch.nn.functional.nll_loss"))
            edits.append(s.replace(loss.args[0], "($).log_softmax(1)"))
    return s.edited(edits)


def _cleared_by_hand(s: Script, *body: str) -> str:
    edits = []
    for clear in s.clears:
        owner = receiver(clear)
        # A GradScaler is given the optimizer that it steps.
        stepped = [[receiver(step), *map(ast.unparse, step.args)] for step in s.calls("step")]
        if any(owner in names for names in stepped):
            held = f"(q for g in {owner}.param_groups for q in g['params'])"
        else:
            held = f"{owner}.parameters()"
        lines = [f"for p_ in {held}:", *(f"    {line}" for line in body)]
        edits.append(s.replace(clear, f"\n{' ' * clear.col_offset}".join(lines)))
    return s.edited(edits)


@rewrite
def grad_set_to_none(s: Script) -> str:
    return _cleared_by_hand(s, "p_.grad = None")


@rewrite
def grad_zeroed_in_place(s: Script) -> str:
    return _cleared_by_hand(s, "if p_.grad is not None:", "    p_.grad.data.zero_()")


@rewrite
def cleared_after_step(s: Script) -> str:
    if len(s.clears) == len(s.steps) == 1:
        (clear,), (step,) = s.clears, s.steps
        if s.block(clear) is s.block(step) and clear.lineno < step.lineno:
            return s.edited([s.delete(clear), s.after(step, s.text(clear))])
    return s.source


@rewrite
def autograd_backward(s: Script) -> str:
    return s.edited(
        s.replace(call, f"torch.autograd.backward({receiver(call)})")
        for call in s.backwards
        if not call.args and not call.keywords
    )


@rewrite
def other_spelling_of_evaluation(s: Script) -> str:
    edits = [s.replace(c, f"{receiver(c)}.train(False)") for c in s.alone(s.calls("eval"))]
    blocks = [c for c in s.calls("no_grad") if isinstance(s.parents[c], ast.withitem)]
    return s.edited([*edits, *(s.replace(c, "torch.set_grad_enabled(False)") for c in blocks)])


@rewrite
def wrapped_in_main(s: Script) -> str:
    if re.search(r"__main__|\bglobal\b|jit", s.source):
        return s.source
    return f"def main():\n{textwrap.indent(s.source, '    ')}\n\nmain()\n"


@rewrite
def saved_on_windows(s: Script) -> str:
    tabbed = re.sub(r"(?m)^(    )+", lambda match: "\t" * (len(match[0]) // 4), s.source)
    return "\ufeff" + tabbed.replace("\n", "\r\n")


def _reseeded(s: Script, shift: int) -> str:
    seeds = [call.args[0] for call in s.calls("manual_seed", "seed", "default_rng") if call.args]
    seeds += [n.value for n in s.nodes if isinstance(n, ast.keyword) and n.arg == "random_state"]
    return s.edited(s.replace(seed, f"$ + {shift}") for seed in seeds)


# These compute something else, so what they print is not compared with the original's.
RESEEDS = {f"seed-plus-{n}": lambda s, n=n: _reseeded(s, n) for n in (100, 200, 300, 400)}
