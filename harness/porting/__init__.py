"""Trained models to Keras, TFLite, ONNX and torch files, each verified in its real runtime."""
