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
    variance += 1e-8 * variance.max()
    # What a pattern tells of its own future is no merit: a codec's noise persists too.
    own = np.tile(frames[now] - frames[now[:split]].mean(axis=0), len(leads)).astype(float)
    gain = np.sum((own * y)[:split], axis=0) / (np.sum(own[:split] ** 2, axis=0) + 1e-300)
    kept = 1 - np.mean((np.maximum(gain, 0) * own - y)[split:] ** 2, axis=0) / variance
    best = floor = np.maximum(kept, 0.1)
    worth = []
    for k in range(1, most + 1):
        readout = np.linalg.lstsq(x[:split, :k], y[:split], rcond=1e-5)[0]
        error = np.mean((x[split:, :k] @ readout - y[split:]) ** 2, axis=0)
        # Each pattern counts alike, as a faint one may hold a state; one of noise does not count.
        # A state that spoils one readout can be left out of it, and may still help another.
        best = np.maximum(best, 1 - error / variance)
        worth.append(np.sum(best - floor))
    fewest = 1 + np.argmax(np.array(worth) >= 0.997 * max(worth))
    return min(max(int(fewest), _FEWEST_COMPONENTS), most)
