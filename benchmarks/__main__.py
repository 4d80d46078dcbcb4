"""Print every benchmark as a Markdown table: `python -m benchmarks [PART ...]`.

Those on real recordings need `KKLJAX_DATA`, as docs/benchmarks.md describes.
"""

import argparse
import importlib.metadata
import os
import platform

import jax

from benchmarks import command, identify_accuracy, identify_speed, observe_accuracy, observe_speed

PARTS = {
    part.__name__.removeprefix("benchmarks."): part.run
    for part in (command, observe_speed, observe_accuracy, identify_speed, identify_accuracy)
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
parts = parser.parse_args().parts or list(PARTS)
if unknown := set(parts) - set(PARTS):
    parser.error(f"no such benchmark: {', '.join(unknown)}")

libraries = "jax", "numpy", "scipy", "scikit-learn", "pysindy"
versions = [f"{name} {importlib.metadata.version(name)}" for name in libraries]
print(f"{os.cpu_count()} {platform.machine()} cores, JAX on {jax.devices()[0].device_kind}")
print(f"Python {platform.python_version()}, {', '.join(versions)}")
for part in parts:
    PARTS[part]()
