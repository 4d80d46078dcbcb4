"""One process of a sweep: worker.py OUT DEVICES [PORT RANK]."""

import sys

import jax
import numpy as np

import kkljax as kk
from kkljax.batching.runner import _RUNNERS

jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", int(sys.argv[2]))
if len(sys.argv) > 3:
    address = f"127.0.0.1:{sys.argv[3]}"
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=int(sys.argv[4]),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )

y = kk.Signal(np.sin(np.arange(200) / 5), 0.1)


def reduce(key):
    return kk.pca_reduce(kk.lift(y, *kk.random_bank(key, 100, 1, 2.0)), 2).scores


keys = jax.random.split(jax.random.key(0), 11)
np.savez(
    sys.argv[1],
    scores=kk.sweep(reduce, keys),
    devices=len({device for runner in _RUNNERS.values() for _, device in runner.compiled}),
    few=kk.sweep(lambda x: x > 0, np.ones(1)),
)
