"""The stage of a port that quantises a verified TFLite file. Read `quantise` in `stage.py` first."""
