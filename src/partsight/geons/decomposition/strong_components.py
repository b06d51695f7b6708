"""Strongly connected components. Importing SciPy's takes longer than decomposing a scan."""

import numpy as np

from partsight.geometry.arrays import Ints


def label_strong_components(node_count: int, sources: Ints, targets: Ints) -> Ints:
    """Label each node with a node of its component, given edges from `sources` to `targets` (Kosaraju)."""
    successors: dict[int, list[int]] = {}
    predecessors: dict[int, list[int]] = {}
    for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
        successors.setdefault(source, []).append(target)
        predecessors.setdefault(target, []).append(source)
    visited: set[int] = set()
    postorder = [node for root in successors for node in _search_depth_first(successors, root, visited)]
    labels = np.arange(node_count)
    visited.clear()
    for root in reversed(postorder):
        labels[_search_depth_first(predecessors, root, visited)] = root
    return labels


def _search_depth_first(neighbours: dict[int, list[int]], root: int, visited: set[int]) -> list[int]:
    """Return in postorder the nodes that `root` reaches outside `visited`, and add them to it."""
    postorder, stack = [], [(root, False)]
    while stack:
        node, is_finished = stack.pop()
        if is_finished:
            postorder.append(node)
        elif node not in visited:
            visited.add(node)
            stack += [(node, True), *((neighbour, False) for neighbour in neighbours.get(node, ()))]
    return postorder
