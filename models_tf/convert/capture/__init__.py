"""Capturing a Keras model as a graph. `tracer.py` traces it, and `translator.py` turns TensorFlow's ops into nodes."""
