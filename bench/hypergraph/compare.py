"""Judge our hypergraph partitions beside those of Mt-KaHyPar's default preset.

    go run ./bench/hypergraph > cases.jsonl
    python bench/hypergraph/compare.py cases.jsonl

Needs `pip install mtkahypar`. Every cut and imbalance is computed here, from
the partitions alone. Exits with 1 if one of ours breaks the balance limit.
"""

import argparse
import heapq
import json
import math
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from typing import Any, TypedDict

import mtkahypar  # type: ignore[import-not-found]


class Edge(TypedDict):
    Weight: int
    Nodes: list[int]


class Graph(TypedDict):
    NodeWeights: list[int]
    Edges: list[Edge]


class Case(TypedDict):
    Mask: str
    Model: str
    Parts: int
    Threads: int
    Imbalance: float
    Graph: Graph
    Part: list[int]
    Seconds: float
    Plan: list[int] | None
    Strip: list[int] | None


@dataclass
class Outcome:
    cut: int
    imbalance: float
    balanced: bool
    seconds: float


def cut(graph: Graph, part: Sequence[int]) -> int:
    """Connectivity minus one. Nodes past the end of `part` go wherever is free."""
    return sum(edge["Weight"] * (len({part[v] for v in edge["Nodes"] if v < len(part)}) - 1) for edge in graph["Edges"])


def limit(case: Case) -> int:
    """The most that a part may weigh, for both partitioners.

    Long runs in many parts cannot meet the imbalance asked for. There the limit
    is what packing them heaviest first reaches.
    """
    weights, load = case["Graph"]["NodeWeights"], [0] * case["Parts"]
    for weight in sorted(weights, reverse=True):
        heapq.heapreplace(load, load[0] + weight)
    target = math.ceil(sum(weights) / case["Parts"])
    return max(int((1 + case["Imbalance"]) * target), *load)


def judge(case: Case, part: Sequence[int], seconds: float) -> Outcome:
    weights, parts = case["Graph"]["NodeWeights"], case["Parts"]
    load: Counter[int] = Counter()
    for p, weight in zip(part, weights, strict=True):
        load[p] += weight
    balanced = set(load) <= set(range(parts)) and max(load.values()) <= limit(case)
    imbalance = max(load.values()) * parts / sum(weights) - 1
    return Outcome(cut(case["Graph"], part), imbalance, balanced, seconds)


@cache
def library(threads: int) -> Any:
    return mtkahypar.initialize(threads, False)


def run_peer(case: Case) -> Outcome:
    peer = library(case["Threads"])
    context = peer.context_from_preset(mtkahypar.PresetType.DEFAULT)
    context.set_partitioning_parameters(case["Parts"], case["Imbalance"], mtkahypar.Objective.KM1)
    context.set_individual_target_block_weights([limit(case)] * case["Parts"])
    context.logging = False
    weights, edges = case["Graph"]["NodeWeights"], case["Graph"]["Edges"]
    # Its sums have 32 bits.
    unit = math.gcd(*(edge["Weight"] for edge in edges))
    graph = peer.create_hypergraph(
        context,
        len(weights),
        len(edges),
        [edge["Nodes"] for edge in edges],
        weights,
        [edge["Weight"] // unit for edge in edges],
    )
    start = time.perf_counter()
    result = graph.partition(context)
    seconds = time.perf_counter() - start
    return judge(case, result.get_partition(), seconds)


def summarise(name: str, pairs: Sequence[tuple[Outcome, Outcome]]) -> None:
    cuts = [ours.cut / peer.cut for ours, peer in pairs]
    times = [ours.seconds / peer.seconds for ours, peer in pairs]
    print(
        f"{name:10} cut {geometric_mean(cuts):.3f} (worst {max(cuts):.3f})"
        f"  time {geometric_mean(times):.2f} (worst {max(times):.2f})"
        f"  seconds {sum(ours.seconds for ours, _ in pairs):.2f}"
        f" against {sum(peer.seconds for _, peer in pairs):.2f}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the output of the Go command")
    lines = parser.parse_args().cases.read_text().splitlines()
    cases: list[Case] = [json.loads(line) for line in lines]
    pairs = [(judge(c, c["Part"], c["Seconds"]), run_peer(c)) for c in cases]

    print("Cuts in KiB; ! marks a partition that breaks the balance limit.")
    columns = [
        "parts",
        "ours",
        "peer",
        "ours imb",
        "peer imb",
        "ours ms",
        "peer ms",
        "Plan",
        "strip",
    ]
    print(f"{'mask':10}{'model':10}", *(f"{name:>8}" for name in columns))
    for case, pair in zip(cases, pairs, strict=True):
        cells = [str(case["Parts"])]
        cells += [str(o.cut // 1024) for o in pair]
        cells += [f"{'' if o.balanced else '!'}{o.imbalance:.1%}" for o in pair]
        cells += [f"{o.seconds * 1000:.0f}" for o in pair]
        layouts = (case["Plan"], case["Strip"])
        cells += [str(cut(case["Graph"], part) // 1024) for part in layouts if part]
        print(f"{case['Mask']:10}{case['Model']:10}", *(f"{c:>8}" for c in cells))

    print("\nOurs over Mt-KaHyPar, in geometric mean:")
    groups: dict[str, list[tuple[Outcome, Outcome]]] = {}
    for label in ("{Model}", "{Mask}", "{Parts} parts", "all"):
        for case, pair in zip(cases, pairs, strict=True):
            groups.setdefault(label.format_map(case), []).append(pair)
    for name, group in groups.items():
        summarise(name, group)
    return 0 if all(ours.balanced for ours, _ in pairs) else 1


if __name__ == "__main__":
    sys.exit(main())
