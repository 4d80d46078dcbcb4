"""How well a linear readout of 16 components gives the true states on frames not fitted."""

import jax
import numpy as np
from sklearn.decomposition import PCA

import kkljax as kk
from benchmarks import peers
from benchmarks.report import recording, table
from kkljax import systems
from kkljax.simulation import simulate

K = 16
HEADER = ["", "kkljax", "PCA of frames", "Delays, by rule", "Delays, best lag", "Paper's recipe"]

# The plant, its start, the interval between frames, and the state that the camera sees.
PLANTS = {
    "Oregonator": (systems.oregonator, [0.1, 5, 0.1], 0.06, 2),
    "Pendulum": (systems.pendulum, [2.5, 0], 0.04, 0),
    "Van der Pol": (systems.van_der_pol, [0.5, 1], 0.08, 0),
    "Lorenz": (systems.lorenz, [-3, 2, 25], 0.025, 0),
}

# The true rate, and the region and the rule that pick out the moving part.
VIDEOS = {
    "pendulum_red_apple.mp4": (None, (40, 135, 480, 110), lambda r, g: r - g > 50),
    "tuning_fork_32hz.mp4": (1000, (275, 55, 55, 80), lambda r, g: g < 190),
    "tuning_fork_64hz.mp4": (1000, (285, 45, 52, 80), lambda r, g: g < 190),
}


def run():
    table("Simulated plants: mean R² of all states", HEADER, simulated())
    table("Real videos: R² of velocity", HEADER, list(real()))


def simulated():
    for name, (field, x0, dt, seen) in PLANTS.items():
        x = np.asarray(simulate(field, x0, dt * np.arange(2200)).x, float)[200:]
        level = (x[:, seen] - x[:, seen].min()) / np.ptp(x[:, seen])
        for camera, film in ("flask", systems.film_flask), ("spot", systems.film_spot):
            frames = film(level, 12, 3, np.random.default_rng(7))
            yield f"{name}, {camera}", *compare(kk.Signal(frames, dt), x)


def real():
    for name, (fps, (x, y, width, height), rule) in VIDEOS.items():
        if path := recording(f"video/{name}"):
            video = kk.read_video(path, fps=fps)
            region = video.values.reshape(-1, *video.frame_shape)[:, y : y + height, x : x + width]
            mass = rule(region[..., 0].astype(int), region[..., 1]).sum(axis=1)
            velocity = np.gradient(mass @ np.arange(width) / mass.sum(axis=1), video.times)
            yield name, *compare(video, velocity[:, None])
    if path := recording("video/cardiomyocyte_beating.avi"):
        # It has no tracked state, so contraction is the distance from the median frame.
        video = kk.read_video(path)
        rest = np.median(video.values, axis=0)
        contraction = np.array([np.abs(frame - rest).mean() for frame in video.values])
        yield path.name, *compare(video, np.gradient(contraction, video.times)[:, None])


def compare(y, truth):
    """Every method is fitted on the first 70% and judged on the rest."""
    split = int(0.7 * len(y))
    observer = kk.fit_observer(y[:split], K)
    fitted = slice(np.searchsorted(y.times - y.times[0], observer.burn_in), split)

    def r2(states):
        design = np.column_stack([np.asarray(states, float), np.ones(len(y))])
        error = design[split:] @ np.linalg.lstsq(design[fitted], truth[fitted])[0] - truth[split:]
        return np.mean(1 - np.mean(error**2, axis=0) / truth[split:].var(axis=0))

    def embed(lag):
        return r2(peers.principal_scores(peers.delays(scores[:, :32], 16, lag), K, fitted))

    scores = frame_scores(y.values, split)
    # By rule, the window is as long as the observer's memory, half its burn-in.
    by_rule = embed(max(1, round(float(observer.burn_in) / 2 / np.mean(y.dt) / 16)))
    best = max(by_rule, *(embed(lag) for lag in (1, 2, 3, 4, 6, 8, 12)))
    # The paper's B for whole frames does not fit in memory, so it acts on 100 principal scores.
    small = y if y.values.shape[1] <= 500 else kk.Signal(scores, y.dt)
    poles, B = kk.paper_bank(jax.random.key(0), 3, small.values.shape[1])
    paper = kk.fit_observer(small[:split], K, poles=poles, B=B)(small)
    return [
        f"{value:.3f}" for value in (r2(observer(y)), r2(scores[:, :K]), by_rule, best, r2(paper))
    ]


def frame_scores(values, split):
    pca = PCA(min(100, split - 1), svd_solver="randomized", copy=False, random_state=0)
    pca.fit(values[:split].astype(np.float32))
    return np.vstack(
        [pca.transform(part.astype(np.float32)) for part in np.array_split(values, 20)]
    )
