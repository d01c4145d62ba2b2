"""The graph network as an interatomic potential: one smooth, local energy, whose derivatives are forces and stress.

`network` is the place to start reading.
"""
