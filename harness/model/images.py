"""The two orders of an image's axes: torch's, and that of cameras, Keras and TFLite."""

IMAGE_RANK = 4
TO_CHANNELS_LAST = (0, 2, 3, 1)
TO_CHANNELS_FIRST = (0, 3, 1, 2)
