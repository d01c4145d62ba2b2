"""The models: a package for each kind, which `kinds` lists, and what all kinds share."""
