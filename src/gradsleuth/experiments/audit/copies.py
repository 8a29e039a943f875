"""Keeps a sample of the training's rows, to tell a held-out row that is among them under noise."""

import torch

# Of each row so many columns are kept, and so many rows.
COLUMNS, MAX_ROWS = 128, 50_000
# So many held-out rows are looked for.
QUERIES, MIN_QUERIES = 256, 16
# A copy is so many times closer to a training row than a point beside it is.
CLOSER = 3.0


def narrowed(data: torch.Tensor) -> torch.Tensor | None:
    """A copy in main memory. None for ids, which have no distances."""
    if not data.is_floating_point():
        return None
    rows = data.reshape(len(data), -1)
    stride = 1 if rows.shape[1] <= COLUMNS else rows.shape[1] // COLUMNS | 1
    return rows[:, ::stride].to("cpu", torch.float32, copy=True)


class Sample:
    """Once it is full, every other batch goes, and half as many are added from then on."""

    def __init__(self) -> None:
        self._batches: list[torch.Tensor] = []
        self._rows, self._offered, self._stride = 0, 0, 1

    def add(self, rows: torch.Tensor) -> None:
        self._offered += 1
        if self._offered % self._stride == 0:
            self._batches.append(rows[:MAX_ROWS])
            self._rows += len(self._batches[-1])
        if self._rows > MAX_ROWS:
            self._batches, self._stride = self._batches[1::2], 2 * self._stride
            self._rows = sum(map(len, self._batches))

    def share_near(self, batches: list[torch.Tensor]) -> float:
        """The share of these rows that have a copy here, less that of a control."""
        width = batches[0].shape[1]
        held = torch.cat([rows for rows in batches if rows.shape[1] == width])
        trained = [rows for rows in self._batches if rows.shape[1] == width]
        queries = held[:: max(len(held) // QUERIES, 1)].nan_to_num()
        if not trained or len(queries) < MIN_QUERIES:
            return 0.0
        centre = queries.mean(0)
        queries, known = queries - centre, torch.cat(trained).nan_to_num() - centre
        neighbours = torch.cdist(queries, queries).fill_diagonal_(torch.inf).argmin(1)
        own, control = (
            torch.stack([torch.cdist(points, part).amin(1) for part in known.split(8192)]).amin(0)
            for points in (queries, (queries + queries[neighbours]) / 2)
        )
        closer, farther = CLOSER * own < control, CLOSER * control < own
        return float(closer.float().mean() - farther.float().mean())
