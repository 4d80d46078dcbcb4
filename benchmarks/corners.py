"""Every public function through each interface, on a small and a large input."""

import functools
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from scipy.signal import lfilter

import kkljax as kk
from benchmarks import machine
from benchmarks.report import compile_clock, once, steady, table
from kkljax import systems
from kkljax.video.write import write_video

DT, BASIS, WAVES = 0.03, kk.polynomial_basis(2), kk.fourier_basis(4)


class Data:
    """Frames of a pushed rhythm, and perturbation runs. Each seed has values of its own."""

    def __init__(self, large, seed):
        rng, n, side = np.random.default_rng(seed), *((30_000, 32) if large else (1_700, 8))
        self.key = jax.random.key(seed)
        self.u = lfilter([1], [1, -0.7], rng.normal(0, 0.3, (n, 1)), axis=0).astype(np.float32)
        theta = [0.0]
        for push in self.u[1:, 0].tolist():
            theta.append(theta[-1] + DT * (11 + seed + np.sin(theta[-1]) * push))
        self.x = np.c_[np.cos(theta), np.sin(theta)].astype(np.float32)
        levels = np.array_split(0.5 + 0.3 * self.x[:, 0], 100)  # in parts, to spare the peak
        self.pictures = np.concatenate([systems.film_spot(x, side, 4, rng) for x in levels])
        self.block = self.pictures[:25]
        self.y = kk.Signal(self.pictures, DT)
        self.poles = -rng.uniform(1, 30, (12, 90)).astype(np.float32)
        self.B = rng.normal(size=(90, 3 * side**2)).astype(np.float32)
        self.anchors = rng.normal(size=(n // 20, 3)).astype(np.float32)
        self.held = rng.normal(size=(n // 20, 6, 2)).astype(np.float32)

    z = functools.cached_property(lambda d: kk.lift(d.y, d.poles[0], d.B))
    runs = functools.cached_property(lambda d: np.asarray(simulated(d.anchors, d.held)))
    experiments = functools.cached_property(lambda d: kk.Experiments(d.runs, d.held, 1e-3))
    field = functools.cached_property(lambda d: kk.fit_control_field(d.experiments, BASIS))
    observer = functools.cached_property(lambda d: kk.fit_observer(d.y, 8))
    calibrated = functools.cached_property(lambda d: kk.fit_state_observer(d.y, d.x))
    phase = functools.cached_property(lambda d: kk.fit_phase(d.y))
    response = functools.cached_property(lambda d: kk.fit_phase_response(d.y, d.u, WAVES))

    @functools.cached_property
    def file(self):
        self.folder = tempfile.TemporaryDirectory()
        write_video(path := Path(self.folder.name, "a.mp4"), self.pictures, 30)
        return path


def simulated(anchors, held):
    return kk.simulate_runs(systems.bloch, anchors, held, 1e-3, 13).x


def saved(path, model):
    kk.save(path.with_suffix(".npz"), model)
    return kk.load(path.with_suffix(".npz"))


def call(model, *arguments):
    return model(*arguments)


# The names of the arguments in Data, and the call.
PURE = {
    "lift": ("y poles B", lambda y, poles, B: kk.lift(y, poles[0], B)),
    "pca_reduce": ("z", lambda z: kk.pca_reduce(z, 5)),
    "random_bank": ("key", lambda key: kk.random_bank(key, 700, 192, 3.0)),
    "paper_bank": ("key", lambda key: kk.paper_bank(key, 3, 192)),
    "fit_observer": ("y", lambda y: kk.fit_observer(y, 8)),
    "observer(y)": ("observer y", call),
    "adapt": (
        "observer block",
        lambda o, x: kk.adapt(o, o.init(x[0]), x, DT, 60.0),
    ),
    "prediction_score": ("x y", kk.prediction_score),
    "fit_state_observer": ("y x", kk.fit_state_observer),
    "Its observer(y)": ("calibrated y", call),
    "design_experiments": (
        "key",
        lambda key: kk.design_experiments(key, [(0, 1)] * 3, [(0, 1)] * 2, 85),
    ),
    "simulate": ("u", lambda u: kk.simulate(systems.pendulum, [1.0, 0], DT * np.arange(len(u)), u)),
    "simulate_runs": ("anchors held", simulated),
    "fit_control_field": ("experiments", lambda e: kk.fit_control_field(e, BASIS)),
    "fit_paper_control_field": ("experiments", lambda e: kk.fit_paper_control_field(e, BASIS)),
    "fit_drift": ("experiments field", lambda e, g: kk.fit_drift(e, g, BASIS)),
    "affinity_test": ("experiments", lambda e: kk.affinity_test(e, BASIS)),
    "fit.interval(x)": ("field runs", lambda g, x: g.interval(x)),
    "fit_phase": ("y", kk.fit_phase),
    "phase(y)": ("phase y", call),
    "fit_phase_response": ("y u", lambda y, u: kk.fit_phase_response(y, u, WAVES)),
    "entraining_waveform": ("response", lambda r: kk.entraining_waveform(r, 1.01 * r.period)),
    "phase_feedback": ("response", kk.phase_feedback),
}
ON_THE_HOST = {
    "fit_paper_observer": (
        "pictures",
        lambda x: kk.fit_paper_observer(
            kk.Signal(x[:, :: x.shape[1] // 4, :: x.shape[2] // 8], DT), 2
        ),
    ),
    "compare_poles": ("y poles", lambda y, poles: kk.compare_poles(y, poles, 4)),
    "refine_poles": ("y poles", lambda y, poles: kk.refine_poles(y, poles[0], 4, steps=20)),
    "sweep": ("y poles B", lambda y, poles, B: kk.sweep(lambda p: kk.lift(y, p, B)[-1], poles)),
    "train_state_observer": ("y x", lambda y, x: kk.train_state_observer(y, x, steps=2000)),
    "Experiments.from_record": (
        "x u",
        lambda x, u: kk.Experiments.from_record(kk.Signal(x, DT), u),
    ),
    "read_video": ("file", kk.read_video),
    "save, then load": ("file calibrated", saved),
}


def run():
    header = [
        "",
        "first call, s",
        "eager, ms",
        "jit, ms",
        "vmap, ms a draw",
        "peak GiB",
        "compiles",
    ]
    for large in False, True:
        rows = ((name, *machine.isolated(measure, name, large)) for name in PURE | ON_THE_HOST)
        table("Large inputs" if large else "Small inputs", header, rows)


def measure(name, large):
    """The peak is of the eager calls, with their data. `compiles` counts those for new values."""
    fields, function = (PURE | ON_THE_HOST)[name]
    draws = [Data(large, seed) for seed in (0, 1)]
    first, second = ([getattr(data, field) for field in fields.split()] for data in draws)
    jax.block_until_ready((first, second))
    time.sleep(0.3)
    cold = once(lambda: function(*first))
    with compile_clock() as spent:
        warm = once(lambda: function(*second))

    def quick(job):
        return 1e3 * (steady(job, 0.3) if warm < 0.5 else min(once(job), once(job)))

    eager, peak, traced = quick(lambda: function(*second)), machine.peak(), ["", ""]
    if name in PURE:
        batch = jax.tree.map(lambda *x: jax.numpy.stack(x), first, second)
        jitted, mapped = jax.jit(function), jax.jit(jax.vmap(function))
        traced = quick(lambda: jitted(*second)), quick(lambda: mapped(*batch)) / 2
    return cold, eager, *traced, peak, len(spent) // 2
