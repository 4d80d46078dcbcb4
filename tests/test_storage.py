"""To add a kind's file to `format1`, run `python tests/test_storage.py`. Never replace one."""

import functools
import io
import json
import zipfile
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest

import kkljax as kk
from kkljax.storage import archive

KEPT = Path(__file__).parent / "format1"

# Inputs are exact in binary, so that the kept results depend on no library's sine.
K = np.arange(600)
X = np.abs(np.c_[K % 16 - 8, (K + 4) % 16 - 8]).astype(np.float32) / 4 - 1
U = ((K * K * 7 + K // 3) % 11 - 5.0)[:, None].astype(np.float32) / 8
Y = kk.Signal(X[:, 0] + (K * K % 13) / 256, 0.125)
PICTURES = kk.Signal(
    (100 + 9 * X[:, :1] * np.arange(-8, 8) + U).astype(np.uint8).reshape(-1, 4, 4, 1), 0.125
)
ANCHORS, HELD = X[:12], np.broadcast_to(U[:4], (12, 4, 1))
RUNS = ANCHORS[:, None, None] * (1 + (HELD - 1) * np.arange(3) / 64)[..., None]
BASIS = kk.polynomial_basis(1) + kk.fourier_basis(1).on(0) + kk.legendre_basis(2, (-1, 1)).on(1)


@functools.cache
def response():
    events = np.cumsum(1 + np.random.default_rng(0).normal(0, 1e-3, 74))
    theta = np.pi * K / 4 + np.cumsum(0.02 * U[:, 0] * (1 + np.sin(np.pi * K / 4)))
    basis = kk.fourier_basis(1)
    return (
        kk.fit_phase_response(kk.Signal(np.cos(theta), 0.125), np.roll(U, -1), basis),
        kk.fit_phase_response(events, kk.Signal(U, 0.125), basis),
    )


def field():
    experiments = kk.Experiments(RUNS, HELD, 1 / 64)
    return kk.fit_drift(experiments, kk.fit_control_field(experiments, BASIS), BASIS)


def network(n_in, n_out, key):
    return eqx.nn.MLP(n_in, n_out, 4, 1, key=key)


def steered(law):
    return law.step(law.init(1.0), 1.0, 1.2, 0.125)[1]


# How to make each kind, and what to ask of it.
KINDS = {
    "reduction": (lambda: kk.pca_reduce(X, 1), lambda m: m(X)),
    "observer": (lambda: kk.fit_observer(PICTURES, 2, u=U), lambda m: m(PICTURES, U)),
    "comparison": (
        lambda: kk.compare_poles(Y, -np.c_[[1.0, 2], [3, 5]], 2),
        lambda m: m.observer(Y),
    ),
    "state_observer": (lambda: kk.fit_state_observer(Y[:64], X[:64]), lambda m: m(Y)),
    "network": (
        lambda: kk.train_state_observer(Y[:64], X[:64], network=network, steps=20),
        lambda m: m(Y),
    ),
    "experiments": (lambda: kk.Experiments(RUNS, HELD, 1 / 64), lambda m: m.x),
    "control_field": (field, lambda m: np.append(m.dynamics(0, X, U), m.std(X))),
    "phase": (lambda: response()[0].phase, lambda m: m(Y)),
    "phase_response": (lambda: response()[0], lambda m: np.append(m(U), m.phase(Y))),
    "event_response": (lambda: response()[1], lambda m: np.append(m(U), m.phase([0, 1], 2))),
    "waveform": (lambda: kk.entraining_waveform(response()[0], 1.01, (-9, np.inf)), lambda m: m(U)),
    "feedback": (lambda: kk.phase_feedback(response()[0], 1.01), steered),
}


@pytest.mark.parametrize("kind", KINDS)
def test_format_1_opens_and_gives_its_results(kind, dtype, tmp_path):
    model, results = kk.load(KEPT / f"{kind}.npz")
    found = KINDS[kind][1](model)
    np.testing.assert_allclose(found, results, rtol=1e-3, atol=1e-3 * np.abs(results).max())
    kk.save(tmp_path / "again", {"rig": model})
    np.testing.assert_array_equal(KINDS[kind][1](kk.load(tmp_path / "again")["rig"]), found)


@pytest.mark.parametrize("kind", ["observer", "control_field", "phase_response", "feedback"])
def test_a_fresh_fit_comes_back_the_same(kind, tmp_path):
    kk.save(path := tmp_path / "modèle 1.npz", model := KINDS[kind][0]())
    assert jax.tree.structure(kk.load(path)) == jax.tree.structure(model)
    np.testing.assert_array_equal(KINDS[kind][1](kk.load(path)), KINDS[kind][1](model))


def test_float64_opens_in_a_float32_process(tmp_path):
    with jax.enable_x64():
        kk.save(tmp_path / "a", model := kk.pca_reduce(X.astype(float), 1))
        assert kk.load(tmp_path / "a").components.dtype == np.float64
        expected = np.asarray(model(X))
    np.testing.assert_allclose(kk.load(tmp_path / "a")(X), expected, atol=1e-5)


def test_damage_is_refused_or_harmless(tmp_path, rng):
    whole, path = (KEPT / "observer.npz").read_bytes(), tmp_path / "a.npz"
    intact, refused = jax.tree.leaves(kk.load(KEPT / "observer.npz")), 0
    for trial, place in enumerate(rng.integers(len(whole), size=300)):
        flipped = bytes([whole[place] ^ 1 << trial % 8]) + whole[place + 1 :]
        path.write_bytes(whole[:place] + flipped * (trial % 3 > 0))
        try:
            leaves = jax.tree.leaves(kk.load(path))
        except ValueError as error:
            assert "a.npz" in str(error)
            refused += 1
        else:
            assert all(map(np.array_equal, leaves, intact, strict=True))
    assert refused > 200


def described(path, **description):
    np.savez(path, kkljax=np.frombuffer(json.dumps(description).encode(), np.uint8), arr_0=[None])
    return path


def test_foreign_and_newer_files(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=X)
    with pytest.raises(ValueError, match="not a file that kkljax saved"):
        kk.load(path)
    with pytest.raises(ValueError, match="newer kkljax"):
        kk.load(described(path, format=2, model=None))
    for model in {"numpy": 0}, {"class": "Popen", "fields": {}}, {"function": "eval"}:
        with pytest.raises(ValueError, match="not a file that kkljax saved"):
            kk.load(described(path, format=1, model=model))


def test_the_limit_is_read_from_the_directory(tmp_path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr("kkljax.npy", b"")
        file.writestr("arr_0.npy", b"")
        file.infolist()[1].file_size = archive.MOST_BYTES + 1
    (tmp_path / "a.npz").write_bytes(buffer.getvalue())
    with pytest.raises(ValueError, match="over the limit"):
        kk.load(tmp_path / "a.npz")
    with pytest.raises(ValueError, match="over the limit"):
        kk.save(tmp_path / "b.npz", np.broadcast_to(np.uint8(0), archive.MOST_BYTES))


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    (path := tmp_path / "a.npz").write_text("earlier")
    own = kk.fit_paper_control_field(kk.Experiments(RUNS, HELD, 1 / 64), lambda x: x)
    with pytest.raises(TypeError, match="basis function of your own"):
        kk.save(path, own)
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="No space"):
        kk.save(path, X)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


if __name__ == "__main__":
    for kind, (make, ask) in KINDS.items():
        if not (KEPT / f"{kind}.npz").exists():
            kk.save(KEPT / f"{kind}.npz", [model := make(), np.asarray(ask(model))])
