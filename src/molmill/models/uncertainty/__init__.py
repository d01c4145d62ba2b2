"""How far to trust a prediction: calibrated intervals, and flags for structures unlike the training set."""
