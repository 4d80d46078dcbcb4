"""An observer whose states are the principal components of its filters."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from kkljax.observe.causal import Causal
from kkljax.observe.pca import Reduction


class Spread(NamedTuple):
    """The covariances that `adapt` goes on from."""

    patterns: Float[Array, "r r"]  # of the scores
    components: Float[Array, "k k"]
    total: Float[Array, ""]  # the variance of all scaled features
    pixels: Float[Array, ""]  # that of whole frames, or 0 until `adapt` has seen some


class Observer(Causal):
    """Frames to states, causally: project, correct the lighting, filter, reduce.

    `observer(y)` gives the `(T, k)` states of a recording; `init` and `step` give the same rows
    one frame at a time.

    Attributes:
        burn_in: seconds from the first frame until the states no longer depend on the start.
        rate: the fundamental frequency of the fitted motion, in radians a second.
        status: nonzero if a fit under jit or vmap failed; `check` says why.
    """

    reduction: Reduction
    spread: Spread
    rate: Float[Array, ""]

    def read(self, features: Float[Array, "*T n_z"]) -> Float[Array, "*T k"]:
        return self.reduction(features)

    @property
    def variance_ratio(self) -> Float[Array, " k"]:
        """Each component's share of the filters' variance."""
        return self.reduction.variance_ratio

    @property
    def separated(self) -> Bool[Array, " k"]:
        """Whether each component's variance exceeds the next one's by 1% or more."""
        return self.reduction.separated

    def leading(self, k: int) -> Observer:
        """The same observer with only its first `k` components."""
        spread = self.spread._replace(
            components=jax.device_put(np.asarray(self.spread.components)[:k, :k])
        )
        return dataclasses.replace(self, reduction=self.reduction.leading(k), spread=spread)

    def channel_weights(self, component: int) -> Float[np.ndarray, " p"]:
        """The size of a component's response, counted from 0, to an impulse on each channel."""
        readout = np.asarray(self.reduction.components)[component] / np.asarray(
            self.reduction.scale
        )
        response, basis = self.bank.impulse_response(readout), np.asarray(self.projection.basis)
        if self.lighting is not None:
            mix = np.asarray(self.lighting.mix)  # any further columns are those of inputs
            response, basis = response.real[:, : len(mix)] @ mix, basis[:-1]
        on_channels = (response @ basis).real
        return np.sqrt(np.einsum("tp,tp->p", on_channels, on_channels))
