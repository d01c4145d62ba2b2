"""The graph network: message passing with scalar, vector and tensor features."""
