"""Runs each `bench_<name>.py`, whose `run(folder)` yields results, and prints Markdown tables."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", DO_NOT_TRACK="1", RUNTIME__DLTHUB_TELEMETRY="false"
)

names = sorted(
    file.stem.removeprefix("bench_") for file in Path(__file__).parent.glob("bench_*.py")
)
if unknown := set(sys.argv[1:]) - set(names):
    sys.exit(f"There is no benchmark {min(unknown)}. There are: {', '.join(names)}.")

for name in sys.argv[1:] or names:
    print(f"\n## {name}\n\n| what | tablewatch | peer | figure | target | met |")
    print("| --- " * 6 + "|", flush=True)
    with tempfile.TemporaryDirectory(prefix="tablewatch-bench-") as folder:
        for each in importlib.import_module(f"benchmarks.bench_{name}").run(Path(folder)):
            met = {True: "yes", False: "**no**", None: "-"}[each.met]
            cells = [each.what, each.ours, each.peer, each.figure, each.target, met]
            print(f"| {' | '.join(cells)} |", flush=True)
