"""Graph algorithms."""

from collections.abc import Iterable


def find_connected_components(count: int, edges: Iterable[tuple[int, int]]) -> list[int]:
    """Return the lowest node of each node's component, by union-find with path halving."""
    parents = list(range(count))

    def find_root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for edge in edges:
        first, second = sorted(map(find_root, edge))
        parents[second] = first
    return [find_root(node) for node in range(count)]
