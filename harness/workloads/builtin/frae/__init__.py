"""The feedback recurrent autoencoder."""
