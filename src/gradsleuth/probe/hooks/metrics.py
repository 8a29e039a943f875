"""What the metrics of scikit-learn and torchmetrics are given, and what Lightning logs."""

import sys
from types import ModuleType
from typing import Any, ClassVar

from wrapt import register_post_import_hook

from gradsleuth.probe.data.look_ahead import as_tensor
from gradsleuth.probe.hooks.base import Args, Hook, Kwargs, Outlet, argument, guarded
from gradsleuth.probe.hooks.subclasses import SubclassBuilt
from gradsleuth.probe.sites import frames_from
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api.patching import Patches
from gradsleuth.probe.torch_api.rewriting import TOKEN

NAME = "metrics"


class LengthsChecked(Hook):
    """Nearly every metric of scikit-learn begins by checking `(y_true, y_pred)` with it."""

    name = NAME
    sleeps = True

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> None:
        checker = next(f for f in frames_from(sys._getframe()) if TOKEN in f.f_code.co_varnames)
        caller = checker.f_back.f_globals.get("__name__", "") if checker.f_back else ""
        if probe.evaluating and caller.startswith("sklearn.metrics") and len(args) >= 2:
            _tell(probe, args[1], args[0])


class MetricUpdated(Hook):
    name = NAME
    sleeps = True

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> None:
        if probe.evaluating and len(args) >= 3:
            _tell(probe, args[1], args[2])


class Logged(Hook):
    name = NAME
    sleeps = True

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> None:
        if probe.evaluating:
            name, value = argument(args, kwargs, 1, "name"), argument(args, kwargs, 2, "value")
            probe.emit("on_logged", name, value)


class MetricBuilt(SubclassBuilt):
    """The script's own metrics are left alone. Their ops are followed like any others."""

    name = NAME
    methods: ClassVar = {"update": MetricUpdated}
    package = "torchmetrics."


def _tell(probe: Probe, predicted: object, labels: object) -> None:
    guess, truth = as_tensor(predicted), as_tensor(labels)
    if guess is not None and truth is not None and guess.dim() and truth.dim():
        probe.emit("on_metric", guess, truth)


def install(patches: Patches, outlet: Outlet) -> None:
    def sklearn(probe: Probe, module: ModuleType) -> None:
        patches.wrap(module, "check_consistent_length", LengthsChecked(outlet))

    def torchmetrics(probe: Probe, module: ModuleType) -> None:
        patches.wrap(module.Metric, "__init__", built := MetricBuilt(outlet, patches))
        for info in list(probe.registry.modules.values()):
            if issubclass(kind := type(info.ref()), module.Metric):
                built.listen_to(kind)

    def lightning(probe: Probe, module: ModuleType) -> None:
        patches.wrap(module.LightningModule, "log", Logged(outlet))

    def when_imported(name: str, action: Any) -> None:
        register_post_import_hook(
            lambda module: outlet.probe and guarded(outlet.probe, NAME, action, module), name
        )

    when_imported("sklearn.utils.validation", sklearn)
    when_imported("torchmetrics.metric", torchmetrics)
    when_imported("lightning.pytorch.core.module", lightning)
    when_imported("pytorch_lightning.core.module", lightning)
