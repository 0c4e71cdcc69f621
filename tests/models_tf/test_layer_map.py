"""The table of weight layouts, as checkpoints and inspection read it."""

import numpy as np

from tests.frameworks import inside


def shapes(slots):
    from models_tf import layer_map

    return {name: tensor.shape for name, tensor in layer_map.read(slots).items()}


@inside("tf")
def test_a_checkpoint_has_the_documented_layouts_and_covers_every_weight(framework):
    import keras
    from keras import layers

    from models_tf import layer_map

    x = keras.Input((9, 4))
    h = layers.GRU(6, return_sequences=True, name="gru")(layers.DepthwiseConv1D(3, use_bias=False, name="wide")(x))
    h = layers.LSTM(2, name="lstm")(layers.MultiHeadAttention(2, 3, name="attention")(h, h))
    model = keras.Model(x, h)
    slots = layer_map.slots(model)
    assert shapes(slots) == {
        "wide.kernel": (3, 4),
        "gru.kernel": (4, 18),
        "gru.recurrent_kernel": (6, 18),
        "gru.bias": (18,),
        "gru.recurrent_bias": (18,),
        **{f"attention.{part}_kernel": (6, 6) for part in ("query", "key", "value", "output")},
        **{f"attention.{part}_bias": (6,) for part in ("query", "key", "value", "output")},
        "lstm.kernel": (6, 8),
        "lstm.recurrent_kernel": (2, 8),
        "lstm.bias": (8,),
    }
    generator = np.random.default_rng(0)
    written = {name: generator.random(shape, np.float32) + 5 for name, shape in shapes(slots).items()}
    layer_map.write(slots, written)
    np.testing.assert_equal(layer_map.read(slots), written)
    assert all(weight.min() >= 5 for weight in model.get_weights())


@inside("tf")
def test_a_layer_stands_for_the_layers_that_torch_would_have(framework):
    from keras import layers

    from models_tf import layer_map

    def neutral(layer):
        layer(np.ones((1, 9, 4), np.float32))
        return layer_map.layer_kind(layer), {key: shapes(each) for key, each in layer_map.neutral_layers(layer).items()}

    assert neutral(layers.DepthwiseConv1D(3, depth_multiplier=2)) == (
        "convolution",
        {"": {"kernel": (3, 1, 8), "bias": (8,)}},
    )
    assert neutral(layers.SeparableConv1D(5, 3, use_bias=False)) == (
        "convolution",
        {".depthwise": {"kernel": (3, 1, 4)}, ".pointwise": {"kernel": (1, 4, 5)}},
    )
    assert neutral(layers.GRU(2, reset_after=False)) == (
        "gru",
        {"": {"kernel": (4, 6), "recurrent_kernel": (2, 6), "bias": (6,)}},
    )
    assert neutral(layers.PReLU(shared_axes=[1])) == ("parameter", {".alpha": {"value": (4,)}})
