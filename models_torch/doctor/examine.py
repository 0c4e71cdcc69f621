"""Loading a user's file under watch, and examining what its factory returns."""

from torch.utils.data import DataLoader

from harness.doctor.findings import Examination
from harness.doctor.random_draws import Draws
from harness.model.factory import wrong_result
from models_torch.convert.user_model import UserModel
from models_torch.doctor.model import examine_model
from models_torch.doctor.pipeline import examine_pipeline


def examine(examination: Examination) -> str:
    draws = Draws()
    with draws.watched():
        with examination.stage("Loading it"):
            returned = examination.factory.call()
        if isinstance(returned, DataLoader):
            examine_pipeline(examination, returned, draws)
            return "pipeline"
    if not isinstance(returned, tuple | list):
        raise wrong_result(examination.factory, returned, "(model, example_inputs), or a DataLoader")
    examine_model(examination, UserModel(examination.factory, returned))
    return "model"
