"""Hold a pendulum at an angle from pixels alone, with f and g learned from experiments."""

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.figure import Figure

import kkljax as kk
from kkljax import systems

rng, dt, target = np.random.default_rng(0), 0.04, 0.6


def film(angle):
    """The bob, in grey frames of 15 x 20 pixels."""
    down, across = np.mgrid[0:1.2:15j, -1.2:1.2:20j]
    angle = np.asarray(angle)[..., None, None]
    bob = np.exp(-((across - np.sin(angle)) ** 2 + (down - np.cos(angle)) ** 2) / 0.3**2)
    return (50 + 160 * bob + rng.normal(0, 3, bob.shape)).round().astype(np.uint8)[..., None]


# A calibration with an encoder on the rig: steady torques, and pushes on top of them.
u = rng.uniform(-6, 6, (30, 1, 1)) + np.repeat(rng.uniform(-3, 3, (30, 50, 1)), 5, axis=1)
starts = np.c_[np.arcsin(u.mean(axis=1) / 9.81), np.zeros(30)]
runs = np.asarray(kk.simulate(systems.pendulum, starts, dt * np.arange(250), u).x)
observer = kk.fit_state_observer([kk.Signal(film(run[:, 0]), dt) for run in runs], runs, u=u)

# Short runs give the model: g from their differences, then f from what is left.
anchors = rng.uniform([-1.2, -2], [1.2, 2], (30, 2))
torques = np.broadcast_to([[-4.0], [0], [4]], (30, 3, 1))
tests = kk.simulate_runs(systems.pendulum, anchors, torques, 0.005, 11).x
experiments = kk.Experiments(tests + rng.normal(0, 1e-4, tests.shape), torques, 0.005)
model = kk.fit_control_field(experiments, kk.polynomial_basis(0))
model = kk.fit_drift(experiments, model, kk.polynomial_basis(3), sparse=True)
print(model.equations(["angle", "speed"], ["torque"], digits=3))

x, torque, log = np.array([-0.3, 0]), np.zeros(1), []
state, times = observer.init(film(x[0])), dt * np.arange(200)
for t in times:
    x = np.asarray(kk.simulate(systems.pendulum, x, [0, dt], torque[None]).x[1])
    state, seen = observer.step(state, frame := film(x[0]), dt, torque)
    # Cancel f, and put a damped spring about the target in its place.
    wanted = -9 * (seen[0] - target) - 5 * seen[1]
    torque = np.clip((wanted - model.drift(seen)[1]) / model(seen)[1], -9, 9) * (t >= 3)
    log.append((frame, x, seen, torque))
frames, x, seen, torque = map(np.array, zip(*log, strict=True))

figure = Figure(figsize=(9, 4.2), layout="constrained")
axes = figure.subplot_mosaic([["camera", "angle", "angle"], ["camera", "torque", "torque"]])
picture = axes["camera"].imshow(frames[-1], "gray", vmin=0, vmax=255, extent=(-1.2, 1.2, 1.2, 0))
axes["camera"].set(title="The camera", xticks=[], yticks=[])
axes["angle"].axhline(target, color="k", linestyle=":", label="target")
axes["angle"].plot(times, x[:, 0], color="0.75", linewidth=4, label="true")
axes["angle"].plot(times, seen[:, 0], linewidth=1, label="from the pixels")
axes["angle"].set(ylabel="angle (rad)", title="Feedback begins at 3 s")
axes["angle"].legend(loc="lower right")
axes["torque"].plot(times, torque)
axes["torque"].set(xlabel="time (s)", ylabel="torque")
figure.savefig("hold.png")

cursors = [axes[name].axvline(0, color="k", linewidth=0.8) for name in ("angle", "torque")]
figure.set_layout_engine("none")


def draw(k):
    picture.set_data(frames[k])
    for cursor in cursors:
        cursor.set_xdata([times[k]])


FuncAnimation(figure, draw, range(0, 150, 3), interval=120).save("hold.gif", "pillow", dpi=60)
