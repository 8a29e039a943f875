"""A generator that is set back to one state again and again while a model learns."""

import ast
from collections.abc import Iterator

from gradsleuth.messages.phrases import count
from gradsleuth.rules.flow.graph import Flow, descendants
from gradsleuth.rules.flow.leads import LIKELY, Lead, lead
from gradsleuth.rules.flow.state.objects import call_chain, trained_models
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Move, Remove, Replace, edit
from gradsleuth.source.names import spell

SEEDINGS = ("manual_seed", "seed", "default_rng", "RandomState", "Random", "seed_everything")
# A script may well seed before the training, in the middle and before the test.
MIN_REPEATS = 4


def reseeded(flow: Flow) -> Iterator[Lead]:
    rebuilt = {model.made.step for model in trained_models(flow)}
    places: dict[ast.AST, Change] = {}
    for call in flow.calls(*SEEDINGS):
        seed, made = tree.argument(call, 0, "seed"), flow.at(call)
        steps = {value.made.step for value in made} - rebuilt
        if seed is None or len(steps) < MIN_REPEATS - 1 or flow.runs(call) < MIN_REPEATS:
            continue
        seeds = {value.look.digest for value in flow.at(seed) if value.made.step in steps}
        if len(seeds) > 1 or (not seeds and tree.number(seed) is None):
            continue
        if tree.stands_alone(call):
            # A helper that seeds several libraries is also called, rightly, at the start.
            is_helper = "seed" in getattr(tree.scope(call), "name", "")
            callers = flow.calls(getattr(tree.scope(call), "name", "")) if is_helper else [call]
            place = max(callers or call_chain(flow, call), key=flow.runs)
            places[place] = Remove(tree.statement(place))
        elif not descendants(made).isdisjoint(flow.behind_loss):
            loops, own = tree.loops(call), tree.statement(call)
            drawn = f"int({spell(call, 'torch.randint')}(1 << 31, ()))"
            is_named = isinstance(own, ast.Assign) and own.value is call
            places[call] = (
                Move(own, loops[-1], after=False) if loops and is_named else Replace(seed, drawn)
            )
    for place, change in places.items():
        found = finding(
            "warning",
            "the same random numbers are drawn again and again in the training",
            flow.span(place, "this sets the generator back to the same state"),
            seen=f"it ran {count(flow.runs(place), 'time')} in {count(flow.run.steps, 'step')}",
            help="seed once, before the training, and give an evaluation a generator of its own",
        )
        yield lead(found, LIKELY, [edit("seed only once", change)])
