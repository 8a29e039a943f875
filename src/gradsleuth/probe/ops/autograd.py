"""Walks the autograd graph behind a tensor."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from gradsleuth.probe.torch_api import internals

Node = Any
# How to get to a node from the root: which of `next_functions` to take, at each node on the way.
Route = tuple[int, ...]

# Bounds the time for a graph that has been growing since the run began.
MAX_NODES = 200_000


def nodes(tensor: torch.Tensor, since: int = 0) -> Iterator[Node]:
    """Breadth first, and no further back than a sequence number."""
    root = tensor.grad_fn
    seen, queue = {root}, deque([root] if root is not None else [])
    while queue and len(seen) < MAX_NODES:
        yield (node := queue.popleft())
        for parent, _ in node.next_functions:
            if parent is not None and parent not in seen:
                seen.add(parent)
                if not since or internals.sequence_nr(parent) >= since:
                    queue.append(parent)


def routes(tensor: torch.Tensor, max_depth: int) -> Iterator[tuple[Node, Route]]:
    root = tensor.grad_fn
    seen = {root}
    queue: deque[tuple[Node, Route]] = deque([(root, ())] if root is not None else [])
    while queue:
        yield (entry := queue.popleft())
        for index, (parent, _) in enumerate(entry[0].next_functions):
            if parent is not None and parent not in seen and len(entry[1]) < max_depth:
                seen.add(parent)
                queue.append((parent, (*entry[1], index)))


def follow(tensor: torch.Tensor, route: Route) -> Node | None:
    node = tensor.grad_fn
    for index in route:
        if node is None or index >= len(edges := node.next_functions):
            return None
        node = edges[index][0]
    return node


def is_leaf(node: Node) -> bool:
    return type(node).__name__ == "AccumulateGrad"


def leaves(tensor: torch.Tensor) -> list[torch.Tensor]:
    return [node.variable for node in nodes(tensor) if is_leaf(node)]


def saved_bytes(tensor: torch.Tensor, since: int) -> int:
    """The memory that a graph holds for backward, apart from the weights."""
    sizes = {}
    for node in nodes(tensor, since):
        for _, saved in internals.saved_tensors(node):
            weight = saved.requires_grad and internals.base_of(saved).is_leaf
            if not weight and type(saved) is torch.Tensor and saved.layout is torch.strided:
                sizes[saved.data_ptr()] = saved.numel() * saved.element_size()
    return sum(sizes.values())
