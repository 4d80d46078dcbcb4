"""From signals to states: filter banks, PCA and the observers built from them."""
