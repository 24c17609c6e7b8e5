"""Which nodes share a kernel."""

from orchestrator.compiler.graph.ir import Elementwise, Graph, Node
from orchestrator.compiler.graph.specs import Core, Selection

_MAX_NODES = 24  # bounds the size of a kernel's code


def fuse(graph: Graph) -> list[list[Node]]:
    """Groups in an order that can run: a node, then elementwise nodes that follow from it.

    Only the last node of a group is read from outside, so the group can run at that node's place.
    """
    readers = graph.readers()
    taken: set[int] = set()
    groups = []
    # A dequantization with one reader waits for it, and joins its kernel, which then reads the integers.
    joining = {
        node.output: position
        for position, node in enumerate(graph.nodes)
        if node.op == Elementwise("dequantize") and len(readers[node.output]) == 1
    }
    turns = {position: max(position, readers[name][0] - 0.5) for name, position in joining.items()}
    for position in sorted(range(len(graph.nodes)), key=lambda position: turns.get(position, position)):
        if position not in taken:
            op = graph.nodes[position].op
            leads = isinstance(op, Core | Elementwise) and not isinstance(op, Selection)
            groups.append(_grow(graph, readers, taken, position, joining) if leads else [position])
            taken.update(groups[-1])
    return [[graph.nodes[position] for position in group] for group in sorted(groups, key=max)]


def _grow(
    graph: Graph, readers: dict[str, list[int]], taken: set[int], first: int, joining: dict[str, int]
) -> list[int]:
    shape = graph.shapes[graph.nodes[first].output]
    group, best = [first], [first]
    waiting = set(readers[graph.nodes[first].output])
    while waiting and len(group) < _MAX_NODES:
        position = min(waiting)
        node = graph.nodes[position]
        if position < 0 or position in taken or not isinstance(node.op, Elementwise):
            break
        if graph.shapes[node.output] != shape:
            break
        given = (joining[name] for name in dict.fromkeys(node.inputs) if name in joining)
        group += [*(each for each in given if each not in taken and each not in group), position]
        waiting.remove(position)
        if not waiting:
            best = list(group)
        waiting.update(readers[node.output])
    return best
