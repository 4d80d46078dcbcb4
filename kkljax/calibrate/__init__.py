"""Observers of physical states, fitted to some true ones."""
