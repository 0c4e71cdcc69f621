"""Typed records of what was measured, and their presentation."""
