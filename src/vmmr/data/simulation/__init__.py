"""Synthetic datasets: fictional vehicles rendered by a small ray caster.

They replace datasets whose licences forbid redistribution. Lengths are in metres, in a
right-handed coordinate system: x points to the vehicle's front, y to its left, and z up from the
ground.
"""
