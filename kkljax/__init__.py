"""States from video without a model: KKL observers in JAX. Figures are in `kkljax.plots`."""

from kkljax.observe.banks import Bank, paper_bank, random_bank
from kkljax.observe.fit import fit_observer, fit_paper_observer
from kkljax.observe.lift import lift
from kkljax.observe.observer import Observer
from kkljax.observe.pca import Reduction, pca_reduce
from kkljax.signal import Signal
from kkljax.status import Status, check
from kkljax.video.read import read_video

__all__ = [  # noqa: RUF022
    # Signals
    "Signal",
    "read_video",
    # Observers, fitted in one call
    "fit_observer",
    "fit_paper_observer",
    "Observer",
    # Their parts, to compose under jit, vmap and grad
    "lift",
    "pca_reduce",
    "Reduction",
    "random_bank",
    "paper_bank",
    "Bank",
    # Failures under a trace
    "check",
    "Status",
]
