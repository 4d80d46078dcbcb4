"""States from video without a model: KKL observers in JAX."""

# ruff: noqa: I001, RUF022  (grouped by task, as a table of contents)

# Signals
from kkljax.signal import Signal
from kkljax.video.read import read_video

# Observers, fitted in one call
from kkljax.observe.fit import fit_observer, fit_paper_observer
from kkljax.observe.observer import Observer

# Their parts, to compose under jit, vmap and grad
from kkljax.observe.banks import Bank, paper_bank, random_bank
from kkljax.observe.lift import lift
from kkljax.observe.pca import Reduction, pca_reduce
from kkljax.status import Status, check
