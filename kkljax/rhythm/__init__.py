"""Oscillators: their phase, how inputs shift it, and how to steer it."""
