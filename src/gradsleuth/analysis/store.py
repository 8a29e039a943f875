"""Collects one process's records as they come, keeping only the latest of those that change."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from gradsleuth.trace.base import Record
from gradsleuth.trace.loop import Retained, Scheduler, Tally
from gradsleuth.trace.measures import Features, Inputs, Loader
from gradsleuth.trace.models import Model, Optimizer, Param
from gradsleuth.trace.process import Progress, Site
from gradsleuth.trace.stacks import EmptyLabels, Replication, Shard, Tokens

SomeRecord = TypeVar("SomeRecord", bound=Record)

_IDENTITY: dict[type[Record], Callable[[Any], Hashable]] = {
    **dict.fromkeys((Site, Model, Param, Optimizer, Scheduler, Loader), lambda record: record.id),
    Progress: lambda _: None,
    Tally: lambda record: record.event,
    Retained: lambda record: record.site,
    Features: lambda record: record.param,
    Inputs: lambda record: record.fit,
    Tokens: lambda record: record.site,
    EmptyLabels: lambda record: record.site,
    Replication: lambda record: record.fit,
    Shard: lambda record: record.loader,
}


class Store:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._records: defaultdict[type[Record], dict[Hashable, Any]] = defaultdict(dict)
        self.add(records)

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            kind, identity = self._records[type(record)], _IDENTITY.get(type(record))
            kind[identity(record) if identity else len(kind)] = record

    def all(self, kind: type[SomeRecord]) -> list[SomeRecord]:
        return list(self._records[kind].values())
