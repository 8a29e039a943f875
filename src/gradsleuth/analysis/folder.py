"""Reads the traces in a run's folder, while they grow or afterwards."""

from pathlib import Path

from gradsleuth.analysis.run import Run, runs_of
from gradsleuth.analysis.store import Store
from gradsleuth.trace.file import SUFFIX, Reader, TraceError


class Traces:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: dict[Path, tuple[Reader, Store]] = {}
        # Why a trace could not be read to its end. What came before the damage is kept.
        self.damage: dict[Path, str] = {}

    def read(self) -> bool:
        """Take in what has been written since the last call, and say whether there was any."""
        grew = False
        for path in sorted(self._folder.glob(f"*{SUFFIX}")):
            if path in self.damage:
                continue
            if path not in self._open:
                self._open[path] = (Reader(path), Store())
            reader, store = self._open[path]
            try:
                for record in reader.read():
                    store.add((record,))
                    grew = True
            except (TraceError, OSError) as error:
                self.damage[path] = str(error)
        return grew

    def cut(self) -> list[Path]:
        """The traces that are empty, or end within a record."""
        whole = ((path, reader) for path, (reader, _) in self._open.items())
        return [path for path, reader in whole if path not in self.damage and reader.is_cut]

    def runs(self) -> list[Run]:
        return runs_of([store for _, store in self._open.values()])
