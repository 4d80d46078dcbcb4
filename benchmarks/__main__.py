"""Run benchmarks on JAX's default device, print Markdown tables, and write them as JSON.

Those on real recordings need `KKLJAX_DATA`, as docs/benchmarks.md describes.
"""

import argparse
import json
from pathlib import Path

from benchmarks import machine, report

PARTS = [
    "command",
    "observe_speed",
    "observe_accuracy",
    "sweep_speed",
    "video_speed",
    "scaling",
    "score_accuracy",
    "identify_speed",
    "identify_accuracy",
    "calibrate",
    "rhythm",
    "corners",
]

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
parser.add_argument("--json", type=Path, default="benchmarks.json", help="default: %(default)s")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"no such benchmark: {', '.join(unknown)}")

# This process never opens the device, since a TPU serves one process at a time.
results = {"machine": machine.isolated(machine.describe), "parts": {}}
report.table("The machine", ["", ""], results["machine"].items())
for part in arguments.parts or PARTS:
    results["parts"][part] = machine.isolated(report.run_part, part)
    arguments.json.write_text(json.dumps(results, indent=1))
