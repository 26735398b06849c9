"""Proposers of neighbouring inputs, one for each relation."""
