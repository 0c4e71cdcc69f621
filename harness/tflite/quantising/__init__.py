"""Quantising a float32 TFLite file. Read `Quantiser` in `quantiser.py` first."""
