"""Ranks, launchers and the torch process group."""
