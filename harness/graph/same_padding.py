"""What the padding `same` means. In the graph, as in Keras, it also goes with strides and with poolings."""


def same_padding(length: int, reach: int, stride: int) -> tuple[int, int]:
    """Return what is added before and after an axis, so that a window starts at every stride. The odd one goes last."""
    total = max(0, (length - 1) // stride * stride + reach - length)
    return total // 2, total - total // 2
