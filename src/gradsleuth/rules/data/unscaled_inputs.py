from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.phrases import figure, listed
from gradsleuth.rules.evidence import harmed, needs_ops, outcome
from gradsleuth.rules.names import data_span, one_layer
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.measures import Features

# Default inits expect features of size 1. Small integers, up to 16 or so, still train well.
LARGE = 30.0
UNHARMED_SKILL = 0.7


@rule("layers", "losses", "dataflow")
def unscaled_inputs(run: Run, code: Code) -> Iterator[Finding]:
    """Features reach the first layer on very large or very unequal scales, and learning suffers.

    The largest column swamps the others, and sets a limit on the rate at which they are too small
    to learn.

    Silent on ids and time steps that go to an embedding, on models that standardise inside, and on
    any run that learns.
    """
    needs_ops(run)
    for training in harmed(run, UNHARMED_SKILL, min_steps=1):
        own = {param.id for param in training.params}
        for features in run.all(Features):
            large = [
                (c, size)
                for c, size in zip(features.columns, features.sizes, strict=True)
                if size > LARGE
            ]
            if features.param not in own or not large:
                continue
            columns = listed(f"{column} (about {figure(size)})" for column, size in large)
            seen = f"{'column' if len(large) == 1 else 'columns'} {columns} of {features.count}"
            if features.typical_spread > LARGE / 3:
                seen = f"most of its {features.count} features vary by about {figure(features.typical_spread)}"
            else:
                seen += f" stand beside others that vary by about {figure(features.typical_spread)}"
            yield finding(
                "warning",
                f"the inputs of {one_layer(run, features.param)} are not scaled",
                code.at(features.site, "raw features go in here"),
                data_span(code, training, "from this data"),
                seen=f"{seen}; {outcome(training)}",
                help="subtract each feature's training mean and divide by its standard deviation, "
                "for validation too",
                step=training.optimizer.first_step,
                fit=training.id,
                columns=[column for column, _ in large],
            )
