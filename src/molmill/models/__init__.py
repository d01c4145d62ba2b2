"""The model kinds and the model file."""
