"""The table of where torch's layers keep their weights."""

import numpy as np

from tests.frameworks import inside

RECURRENT = {"kernel": (2, 12), "recurrent_kernel": (4, 12), "bias": (12,), "recurrent_bias": (12,)}


def shapes(slots):
    from models_torch import layer_map

    return {name: tensor.shape for name, tensor in layer_map.read(slots).items()}


@inside("torch")
def test_each_kind_of_layer_has_its_roles_in_the_neutral_shapes(framework):
    from torch import nn

    from models_torch import layer_map

    expected = {
        nn.Linear(2, 3, bias=False): {"kernel": (2, 3)},
        nn.Conv2d(4, 6, (3, 5), groups=2): {"kernel": (3, 5, 2, 6), "bias": (6,)},
        nn.Embedding(7, 2): {"embeddings": (7, 2)},
        nn.BatchNorm2d(3, affine=False): {"moving_mean": (3,), "moving_variance": (3,)},
        nn.LayerNorm(3): {"gamma": (3,), "beta": (3,)},
        nn.InstanceNorm1d(3): {},
        nn.GRU(2, 4): RECURRENT,
        nn.GRUCell(2, 4): RECURRENT,
        nn.RNN(2, 4, bias=False): {"kernel": (2, 4), "recurrent_kernel": (4, 4)},
        nn.MultiheadAttention(4, 2, bias=False, kdim=3): {
            "query_kernel": (4, 4),
            "key_kernel": (3, 4),
            "value_kernel": (4, 4),
            "output_kernel": (4, 4),
        },
    }
    for module, wanted in expected.items():
        assert {suffix: shapes(slots) for suffix, slots in layer_map.layer_slots(module).items()} == {"": wanted}
    stacked = nn.LSTM(2, 4, 2, bidirectional=True)
    assert list(layer_map.layer_slots(stacked)) == ["_l0", "_l0_reverse", "_l1", "_l1_reverse"]
    assert shapes(layer_map.layer_slots(nn.PReLU(3))[".weight"]) == {"value": (3,)}


@inside("torch")
def test_a_checkpoint_has_one_lstm_bias_a_flat_depthwise_kernel_and_plain_buffers(framework):
    import torch
    from torch import nn

    from models_torch import layer_map

    quantiser = nn.Module()
    quantiser.register_buffer("codebook", torch.zeros(5, 2))
    depthwise = nn.Conv1d(4, 4, 3, groups=4, bias=False)
    slots = layer_map.slots(nn.Sequential(nn.LSTM(2, 3), nn.Sequential(depthwise), quantiser))
    assert shapes(slots) == {
        "0.kernel": (2, 12),
        "0.recurrent_kernel": (3, 12),
        "0.bias": (12,),
        "1_0.kernel": (3, 4),
        "2.codebook": (5, 2),
    }
    np.testing.assert_equal(layer_map.read(slots)["1_0.kernel"], depthwise.weight.detach().numpy()[:, 0].T)


@inside("torch")
def test_written_weights_land_in_torchs_order_and_read_back(framework):
    from torch import nn

    from models_torch import layer_map

    gru = nn.GRU(1, 1)
    attention = nn.MultiheadAttention(2, 1)
    slots = layer_map.slots(nn.ModuleDict({"gru": gru, "attention": attention}))
    random = np.random.default_rng(0)
    weights = {name: random.random(shape, np.float32) for name, shape in shapes(slots).items()}
    layer_map.write(slots, weights)
    np.testing.assert_equal(layer_map.read(slots), weights)
    update, reset, new = weights["gru.bias"]
    assert gru.bias_ih_l0.tolist() == [reset, update, new]
    np.testing.assert_equal(attention.in_proj_weight.detach().numpy()[2:4], weights["attention.key_kernel"].T)
