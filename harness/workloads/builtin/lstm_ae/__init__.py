"""The LSTM autoencoder."""
