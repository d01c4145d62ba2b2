"""Shards, manifests, atomic writes and the gathered training set."""
