"""Random histories with tiebreaks, unchanged values and truncates, and their rules in Python."""

import random
from collections import defaultdict
from typing import NamedTuple

from tests.support.scd import ordered

SAME = "<same>"


class Record(NamedTuple):
    id: str | None
    a: str | None
    b: str | None
    #: U, D, T for a truncate, or R for a row that a snapshot read.
    op: str
    seq: int
    n: int


def history(seed, count=500, keys=40, truncates=2, jitter=0):
    """In the order in which it happened, which is that of `n`. `jitter` unsettles the clock."""
    generator = random.Random(seed)
    pick, cuts = generator.choice, generator.sample(range(count // 2), truncates)
    records = []
    for n in range(count):
        seq = n // 25 + generator.randint(0, jitter)
        values = pick(["A", "B", None, SAME]), pick(["x", "y", None, SAME, SAME])
        records.append(Record(f"k{pick(range(keys))}", *values, pick("UUUUD"), seq, n))
        if n in cuts:
            records[-1] = Record(None, None, None, "T", seq, n)
    return records


def replayed(records, scd=1, track_except=None, ignore_null_updates=False):
    """The target, from playing the records in the order given, as a database would."""
    keys, steps = {each.id for each in records} - {None}, defaultdict(list)
    table, gone = {}, {}
    for key, *values, op, seq, n in records:
        if op in "DT":
            for each in keys if op == "T" else [key]:
                gone[n] = table.pop(each, None) if op == "D" else table.pop(each, None) and None
                steps[each].append((seq, None))
            continue
        # An insert at the position of a delete is that row under a new key.
        before = gone.get(n) or table.get(key) or (None, None)
        kept = (SAME, None) if ignore_null_updates else (SAME,)
        table[key] = tuple(o if v in kept else v for v, o in zip(values, before, strict=True))
        steps[key].append((seq, table[key]))
    if scd == 1:
        return ordered((key, *values) for key, values in table.items())
    return ordered(row for key in steps for row in scd2_rows(key, steps[key], track_except))


def scd2_rows(key, steps, untracked=None):
    """From the times at which a key had some values (a, b), or None."""
    rows, before = [], None
    for index, (time, now) in enumerate(steps):
        if any(later <= time for later, _ in steps[index + 1 :]):
            continue
        if now and before and (now[0] == before[0] if untracked else now == before):
            rows[-1][1:3] = now
        else:
            if before:
                rows[-1][4] = time
            if now:
                rows.append([key, *now, time, None])
        before = now
    return rows
