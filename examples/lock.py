"""Film an Oregonator, flash it, learn its phase response, and lock it to a slower reference."""

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.figure import Figure

import kkljax as kk
from kkljax import systems

rng, dt = np.random.default_rng(0), 0.1


def run(x, u):
    """The rig: the states under the light u, and a frame of 10 x 10 pixels for each."""
    x = np.asarray(kk.simulate(systems.oregonator, x, dt * np.arange(len(u)), u, stiff=True).x)
    return x, systems.film_flask(x[:, 2] / 0.36, 10, 4.0, rng)


flashes = np.zeros((16_000, 1))
flashes[np.cumsum(rng.integers(40, 120, 190))] = 3e-4
x, video = run([0.5, 1, 0.2], flashes)
response = kk.fit_phase_response(kk.Signal(video, dt), flashes, kk.fourier_basis(14))

# Light can only hold this reaction back, so the reference is the slower.
period = 1.05 * float(response.period)
phase, law = response.phase, kk.phase_feedback(response, period, bounds=(0, 1e-3))
state = phase.init(video[-300])
for frame in video[-299:]:
    state, theta = phase.step(state, frame, dt)
belief, start, log = law.init(theta), float(theta) - 0.8, []
times = dt * np.arange(1100)
for reference in start + 2 * np.pi * times / period:
    belief, u = law.step(belief, theta, reference, dt)
    x, frames = run(x[-1], np.tile(u, (2, 1)))
    log.append((frames[1], float(theta) - reference, float(u[0])))
    state, theta = phase.step(state, frames[1], dt)
frames, lag, light = map(np.array, zip(*log, strict=True))

figure = Figure(figsize=(9, 5.2), layout="constrained")
axes = figure.subplot_mosaic([["camera", "lag", "lag"], ["curve", "light", "light"]])
picture = axes["camera"].imshow(frames[-1])
axes["camera"].set(title="The camera", xticks=[], yticks=[])
grid = np.linspace(0, 2 * np.pi, 300)[:, None]
axes["curve"].plot(grid, response(grid).ravel())
axes["curve"].fill_between(grid[:, 0], *np.reshape(response.interval(grid), (2, -1)), alpha=0.3)
axes["curve"].set(xlabel="phase (rad)", ylabel="response (rad/s per unit of light)")
axes["lag"].plot(times / period, lag)
axes["lag"].set(ylabel="phase less reference (rad)", title="Locking to a reference 5% slower")
axes["lag"].grid()
axes["light"].plot(times / period, 1e3 * light)
axes["light"].set(xlabel="cycles of the reference", ylabel="light (thousandths)")
figure.savefig("lock.png")

cursors = [axes[name].axvline(0, color="k", linewidth=0.8) for name in ("lag", "light")]
figure.set_layout_engine("none")


def draw(k):
    picture.set_data(frames[k])
    for cursor in cursors:
        cursor.set_xdata([times[k] / period])


FuncAnimation(figure, draw, range(0, 600, 10), interval=120).save("lock.gif", "pillow", dpi=60)
