"""Tells differences in how two recordings were saved from differences in their outputs."""
