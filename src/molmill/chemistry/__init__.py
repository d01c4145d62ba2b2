"""Everything that touches Open Babel or RDKit."""
