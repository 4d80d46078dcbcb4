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
    """The fewest leading states that predict later frames 99.7% as well as any number does.

    The frames lie 0, 1 and 2 radians of the motion ahead. The first 70% of them fit a linear
    readout and the rest judge it.
    """
    lead, record = max(1, round(1 / (rate * float(timeline.interval)))), np.asarray(timeline.record)
    now = np.flatnonzero(used[: -2 * lead] & (record[: -2 * lead] == record[2 * lead :]))
    now = now[:: len(now) // 20_000 + 1]
    split, most = int(0.7 * len(now)), states.shape[1]
    if split < 2 * _FEWEST_COMPONENTS:
        return min(_FEWEST_COMPONENTS, most)
    x = states[now].astype(float)
    y = np.hstack([frames[now + ahead * lead] for ahead in range(3)]).astype(float)
    x, y = x - x[:split].mean(axis=0), y - y[:split].mean(axis=0)
    variance, worth = np.mean(y[split:] ** 2, axis=0), []
    for k in range(1, most + 1):
        readout = np.linalg.lstsq(x[:split, :k], y[:split], rcond=1e-5)[0]
        error = np.mean((x[split:, :k] @ readout - y[split:]) ** 2, axis=0)
        # Each pattern counts alike, as a faint one may hold a state; one of noise does not count.
        worth.append(np.sum(np.maximum(1 - error / (variance + 1e-8 * variance.max()), 0.1) - 0.1))
    fewest = 1 + np.argmax(np.array(worth) >= 0.997 * max(worth))
    return min(max(int(fewest), _FEWEST_COMPONENTS), most)
