"""Parity, then timing, then verdicts."""
