"""Phase, phase response and feedback, beside the Hilbert transform."""

import numpy as np

import kkljax as kk
from benchmarks import rhythms
from benchmarks.report import recording, steady, table
from kkljax import systems

VIDEOS = {
    "pendulum_red_apple.mp4": (None, 2.078),
    "tuning_fork_32hz.mp4": (1000, 1 / 31.97),
    "tuning_fork_64hz.mp4": (1000, 1 / 64.04),
    "cardiomyocyte_beating.avi": (None, 1.61),
}
STUDIES = {
    "Pulses of ±0.1": {},
    "The same, as a moving spot": {"film": systems.film_spot},
    "Pixel noise of 15": {"noise": 15},
    "Pulses of +0.1": {"heights": (1,)},
    "Pulses of ±0.3": {"size": 0.3},
    "Pulses 0.3 to 1.2 cycles apart": {"gaps": (0.3, 1.2)},
    "Settling over 3 cycles": {"pull": 0.15},
    "A frequency that wanders by 3%": {"wander": 0.03},
}
SEEDS = range(20, 30)


def run():
    table("Periods of real videos", ["", "s", "error, %"], periods())
    header = ["", "kkljax", "its worst", "its standard error", "Hilbert"]
    table("Stuart-Landau", header, (study(name) for name in STUDIES))
    rng, studies = np.random.default_rng(0), [rhythms.oregonator_study(s) for s in SEEDS[:5]]
    fits = [kk.fit_phase_response(s.y, s.u, kk.fourier_basis(14)) for s in studies]
    errors = [
        (*s.judge(f), s.error(rhythms.hilbert_response(s, 14)))
        for s, f in zip(studies, fits, strict=True)
    ]
    table("Oregonator", header, [summary("Flashes", errors)])
    if folder := recording("records/neuron_prc"):
        errors = [rhythms.neuron_error(folder, cell) for cell in range(16)]
        table(
            "Neurons", ["least", "median", "most"], [np.percentile(errors, [0, 50, 100]).tolist()]
        )

    powers = rhythms.least_powers(fits[0])
    header = ["the default", "the least of a raised sine"]
    table("Power that locks the Oregonator", header, [[float(p) for p in powers]])
    zero = studies[0].grid(fits[0].phase(studies[0].y))[0]
    rows = []
    for ahead in 0, -0.8, 0.8:
        # The loop closes after four of the slower cycles, by when the plant has gained on it.
        errors = rhythms.oregonator_loop(fits[0], zero, rng, start=0.4 * np.pi - ahead)
        rows.append((f"Oregonator, {ahead} rad ahead", float(np.abs(errors[10:]).max())))
    plant = rhythms.stuart_landau_study(20)
    response = kk.fit_phase_response(plant.y, plant.u, kk.fourier_basis(3))
    for pace, period in (1, 1.05), (1, 0.95), (1.05, 1), (0.95, 1):
        runs = [
            rhythms.stuart_landau_loop(plant, response, rng, pace, period, a)[0] for a in range(6)
        ]
        late = np.abs(runs)[:, int(10 * period / plant.y.dt) :]
        rows.append((f"Stuart-Landau, pace {pace}, period {period}", float(late.max())))
    table("Feedback", ["", "largest error after ten cycles, rad"], rows)
    table("Speed", ["", "ms"], speeds(plant, response))


def periods():
    for name, (fps, truth) in VIDEOS.items():
        if path := recording(f"video/{name}"):
            period = float(kk.fit_phase(kk.open_video(path, fps=fps)).period)
            yield name, f"{period:.5g}", 100 * (period / truth - 1)


def study(name):
    errors = []
    for seed in SEEDS:
        case = rhythms.stuart_landau_study(seed, **{"film": systems.film_flask} | STUDIES[name])
        ours = case.judge(kk.fit_phase_response(case.y, case.u, kk.fourier_basis(3)))
        errors.append((*ours, case.error(rhythms.hilbert_response(case, 3))))
    return summary(name, errors)


def summary(name, errors):
    ours, stated, theirs = np.median(errors, axis=0).tolist()
    return name, ours, max(row[0] for row in errors), stated, theirs


def speeds(case, response):
    phase, law, frame = response.phase, kk.phase_feedback(response, 1.05), case.y.values[1]
    state, belief = phase.init(frame), law.init(0.0)

    def step():
        theta = phase.step(state, frame, 0.04)[1]
        return np.asarray(law.step(belief, theta, 1.0, 0.04)[1])

    yield "A frame to an input", 1e3 * steady(step)
    yield "fit_phase", 1e3 * steady(lambda: kk.fit_phase(case.y))
    basis = kk.fourier_basis(3)
    yield "fit_phase_response", 1e3 * steady(lambda: kk.fit_phase_response(case.y, case.u, basis))
    yield (
        "Hilbert, one setting of its 36",
        1e3 * steady(lambda: rhythms.hilbert_response(case, 3)) / 36,
    )
