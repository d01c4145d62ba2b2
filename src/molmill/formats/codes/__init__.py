"""The outputs of quantum chemistry codes: a module for each, and `steps.py` for what they share.

ASE reads the numbers. It would read a file only whole, and would say nothing if the calculation failed. So each module
cuts an output into its ionic steps, hands those to ASE one at a time, and judges how the calculation ended.
"""
