"""The doctor's entry point for torch: it calls a user's factory, and checks the model or loader that it returns."""

from torch.utils.data import DataLoader

from harness.doctor.findings import Examination
from harness.doctor.random_draws import Draws
from harness.model.factory import wrong_result
from models_torch.convert.user_model import UserModel
from models_torch.convert.without_gpu import gpu_requests_ignored
from models_torch.doctor.model import examine_model
from models_torch.doctor.pipeline import examine_pipeline


def examine(examination: Examination) -> str:
    """Run the checks that fit the factory's result, and return what that was: "model" or "pipeline"."""
    draws = Draws()
    with draws.watched():  # from before the user's file is imported, which may take random functions by name
        with examination.stage("Loading it"), gpu_requests_ignored():
            returned = examination.factory.call()
        if isinstance(returned, DataLoader):
            examine_pipeline(examination, returned, draws)
            return "pipeline"
    if not isinstance(returned, tuple | list | dict):
        raise wrong_result(
            examination.factory, returned, "(model, example_inputs), a dict with a 'model', or a DataLoader"
        )
    examine_model(examination, UserModel(examination.factory, returned))
    return "model"
