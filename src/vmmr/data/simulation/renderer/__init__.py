"""A deterministic CPU ray caster."""
