"""How many components to keep. Explained variance cannot tell: it favours what is smooth."""

import numpy as np
from jaxtyping import Bool, Float

from kkljax.observe.records import Timeline

MOST_COMPONENTS = 16
_FEWEST_COMPONENTS = 3


def choose_order(
    states: Float[np.ndarray, "T k"],
    frames: Float[np.ndarray, "T r"],
    used: Bool[np.ndarray, " T"],
    timeline: Timeline,
    rate: float,
) -> int:
    """The fewest leading states that predict later frames within 2% of the least error.

    The frames lie 0.1, 1, 2 and 16 radians of the motion ahead. The first 70% of them fit a linear
    readout and the rest judge it.
    """
    ahead = np.minimum(np.array([0.1, 1, 2, 16]) / rate, float(timeline.duration) / 8)
    leads = np.ceil(ahead / float(timeline.interval)).astype(int)
    record, far = np.asarray(timeline.record), leads[-1]
    now = np.flatnonzero(used[:-far] & (record[:-far] == record[far:]))
    now = now[:: len(now) // 20_000 + 1]
    split, most = int(0.7 * len(now)), states.shape[1]
    if split < 2 * _FEWEST_COMPONENTS:
        return min(_FEWEST_COMPONENTS, most)
    x = states[now].astype(float)
    y = np.hstack([frames[now + lead] for lead in leads]).astype(float)
    x, y = x - x[:split].mean(axis=0), y - y[:split].mean(axis=0)
    variance = np.mean(y[split:] ** 2, axis=0)

    def unexplained(k: int) -> np.ndarray:
        readout = np.linalg.lstsq(x[:split, :k], y[:split], rcond=1e-5)[0]
        error, floor = x[split:, :k] @ readout - y[split:], 1e-8 * variance.max()
        return (np.mean(error**2, axis=0) + floor) / (variance + floor)

    shares = np.array([unexplained(k) for k in range(1, most + 1)])
    # Each pattern counts alike, as a faint one may hold a state; one of noise does not count.
    counts = shares.min(axis=0) <= max(0.5, shares.min())
    # A codec's slow noise helps a few readouts by chance, so the harm to the others must count too.
    loss = np.log(shares[:, counts] + 3e-3).mean(axis=1)
    fewest = 1 + np.argmax(loss <= loss.min() + 0.02)
    return min(max(int(fewest), _FEWEST_COMPONENTS), most)
