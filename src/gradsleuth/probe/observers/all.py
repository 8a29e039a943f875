"""The observers, in the order in which they hear each event."""

from gradsleuth.probe.observer import Observer
from gradsleuth.probe.observers.all_pairs import AllPairs
from gradsleuth.probe.observers.by_hand import ByHand
from gradsleuth.probe.observers.clipping import Clipping
from gradsleuth.probe.observers.constants import ConstantTerms
from gradsleuth.probe.observers.crashes import Crashes
from gradsleuth.probe.observers.direct_use import DirectUse
from gradsleuth.probe.observers.empty_labels import EmptyBatches
from gradsleuth.probe.observers.evaluations import Evaluations
from gradsleuth.probe.observers.gradients import Gradients
from gradsleuth.probe.observers.graphs import Graphs
from gradsleuth.probe.observers.inputs import Feeds
from gradsleuth.probe.observers.latecomers import Latecomers
from gradsleuth.probe.observers.layers import Layers
from gradsleuth.probe.observers.losses import Losses
from gradsleuth.probe.observers.modes import Modes
from gradsleuth.probe.observers.non_finite import FirstNonFinite
from gradsleuth.probe.observers.objective import Objectives
from gradsleuth.probe.observers.parameters import Parameters
from gradsleuth.probe.observers.replicas import Replicas
from gradsleuth.probe.observers.reports import Reports
from gradsleuth.probe.observers.schedulers import Schedulers
from gradsleuth.probe.observers.series import Series
from gradsleuth.probe.observers.settings import Configuration
from gradsleuth.probe.observers.shards import Shards
from gradsleuth.probe.observers.sources import Sources
from gradsleuth.probe.observers.tokens import TokenLabels
from gradsleuth.probe.observers.updates import Updates

# ByHand closes a pending step before anyone hears of what follows it. Gradients narrows a step's
# backward passes to those that it used. Objectives annotates ops for the observers after it.
OBSERVERS: tuple[type[Observer], ...] = (
    ByHand,
    Graphs,
    Gradients,
    Clipping,
    Modes,
    Objectives,
    AllPairs,
    ConstantTerms,
    Losses,
    Layers,
    Parameters,
    Latecomers,
    Updates,
    Feeds,
    Evaluations,
    Reports,
    DirectUse,
    Sources,
    Series,
    Schedulers,
    TokenLabels,
    EmptyBatches,
    Replicas,
    Shards,
    FirstNonFinite,
    Crashes,
    Configuration,
)
