import numpy as np


def in_torch():
    import torch

    return torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh()), (torch.randn(4, 5, 2),)


def in_keras():
    import keras

    return keras.Sequential([keras.layers.Dense(3, "tanh")]), (np.ones((4, 5, 2), "f"),)


def idle():
    import torch

    model, example = in_torch()
    model.unused = torch.nn.Parameter(torch.ones(1))
    return model, example
