"""The siamese text model."""
