"""The same jobs with NumPy, SciPy, scikit-learn and PySINDy, written for speed."""

import itertools
import warnings

import numpy as np
import pysindy
import scipy.signal
from sklearn.decomposition import PCA


def hold_coefficients(poles, dt, dtype=np.float32):
    """z[k] = a z[k-1] + b v[k-1] + c v[k] under a linear hold."""
    x = np.asarray(poles, float) * dt
    phi1 = np.expm1(x) / x
    phi2 = (phi1 - 1) / x
    return np.array([np.exp(x), dt * (phi1 - phi2), dt * phi2], dtype)


def numpy_lift(y, poles, B, dt):
    v = y @ B.T
    return numpy_filter(v, poles, dt, scratch=v)


def numpy_filter(v, poles, dt, scratch=None):
    """A diagonal recursion in place."""
    a, b, c = hold_coefficients(poles, dt, v.dtype)
    z = v * c
    z[0] = -v[0] / poles
    z[1:] += np.multiply(v, b, out=scratch)[:-1]
    carried = np.empty_like(a)
    for before, row in itertools.pairwise(z):
        row += np.multiply(a, before, out=carried)
    return z


def lsim_lift(y, poles, B, dt):
    system = np.diag(poles), B, np.zeros((1, len(B))), np.zeros((1, B.shape[1]))
    return scipy.signal.lsim(system, y, dt * np.arange(len(y)), -(B @ y[0]) / poles)[2]


def lfilter_lift(y, poles, dt):
    """One channel through each pole, as a list of columns."""
    return [
        scipy.signal.lfilter(np.stack([c, b]), np.float32([1, -a]), y, zi=[(-1 / pole - c) * y[0]])[
            0
        ]
        for pole, a, b, c in zip(poles, *hold_coefficients(poles, dt), strict=True)
    ]


def sklearn_pca(z, k, solver, tol=0.0):
    """Standardise in place, then PCA."""
    z -= z.mean(axis=0)
    z *= np.sqrt((len(z) - 1) / np.einsum("ij,ij->j", z, z))
    return PCA(k, svd_solver=solver, tol=tol, copy=False, random_state=0).fit_transform(z)


def principal_scores(z, k, fitted):
    """All rows of `z` on the first `k` principal axes of its rows `fitted`."""
    return PCA(k, svd_solver="full").fit(z[fitted]).transform(z)


def delays(scores, count, lag):
    """Each row beside `count - 1` earlier ones, `lag` samples apart."""
    now = np.arange(len(scores))
    return np.hstack([scores[np.maximum(now - j * lag, 0)] for j in range(count)])


def sindy(x, u, x_dot, library, dt, threshold=0):
    """PySINDy's fit of f and g in one library."""
    library = pysindy.ParameterizedLibrary(
        parameter_library=pysindy.PolynomialLibrary(1),
        feature_library=library,
        num_parameters=np.shape(u[0])[-1],
        num_features=np.shape(x[0])[-1],
    )
    plain = {} if threshold else {"alpha": 0, "unbias": False, "max_iter": 1}
    with warnings.catch_warnings(action="ignore"):
        model = pysindy.SINDy(pysindy.STLSQ(threshold=threshold, **plain), library)
        return model.fit(x, t=dt, x_dot=x_dot, u=u)
