"""Learners of events that tell two samples of outputs apart."""
