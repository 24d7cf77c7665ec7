"""The calls that applications spend their time in, on Partita and on each peer."""
import argparse
import itertools
import re
import statistics
import sys
from collections import defaultdict

from libraries import HERE, partita, peers

GROUPS = ["p2p", "type", "coll", "patch", "once"]
TARGETS = {"shm": (0.65, 0.85, 1.3), "tcp": (0.85, 1.0, 1.3)}  # The most for the mean, for a group and for a row.
ALIKE = 1.6  # Two samples are compared if the distances of the cores around them are within this factor.


def everyday(args: argparse.Namespace, folder: str) -> bool:
    """Partita runs before and after the peers. A row's ratio is the median of its pairs, against the peer that fares best."""
    source = HERE / "everyday.c"
    own = partita(args.path) or sys.exit("Partita is not built")
    others = [peer for peer in peers(args.path) if peer.name != "mpich-async"]
    pairs: dict[str, dict[str, list[float]]] = {row: defaultdict(list) for row in re.findall(r'^    {"(\w+)"', source.read_text(), re.M)}
    for seed, group in itertools.product(range(args.seed, args.seed + args.rounds), GROUPS):
        first, *theirs, last = (library.run([program, group], SEED=str(seed)) if (program := library.build(source, folder)) else {}
                                for library in own + others + own)
        if missing := [row for row in pairs if row.startswith(group) and not (row in first and row in last)]:
            sys.exit(f"{missing[0]} fails on Partita with SEED={seed}")
        for peer, found in zip(others, theirs):
            for row, (time, *distances) in found.items():
                alike = [ours for ours, *more in (first[row], last[row]) if max(distances + more) < ALIKE * min(distances + more)]
                pairs[row][peer.name] += [statistics.fmean(alike) / time] if alike else []

    print(f"{args.path:26} {'best peer':11} ratio")
    ratios = {}
    for row, by_peer in pairs.items():
        medians = [(statistics.median(found), name) for name, found in by_peer.items() if len(found) > 1]
        ratios[row], best = max(medians or sys.exit(f"{row} has too few pairs; run more rounds, on an idle machine"))
        print(f"{row:26} {best:11} {ratios[row]:5.2f}")
    means = {group: statistics.geometric_mean(ratios[row] for row in ratios if row.startswith(group)) for group in GROUPS}
    mean = statistics.geometric_mean(ratios.values())
    print(f"{args.path}: time / best peer, geometric mean {mean:.2f};", ", ".join(f"{name} {it:.2f}" for name, it in means.items()))
    return all(figure <= most for figure, most in zip((mean, max(means.values()), max(ratios.values())), TARGETS[args.path]))
