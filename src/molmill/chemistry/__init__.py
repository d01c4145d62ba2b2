"""Everything that touches Open Babel."""
