"""Loading a user's file under watch, and examining what its factory returns."""

import tensorflow as tf

from harness.doctor.findings import Examination
from harness.model.factory import wrong_result
from models_tf.convert.user_model import UserModel
from models_tf.doctor.model import examine_model
from models_tf.doctor.pipeline import examine_pipeline
from models_tf.doctor.trace_recorder import Watch


def examine(examination: Examination) -> str:
    with Watch(examination.factory).started() as watch:
        with examination.stage("Loading it"):
            returned = examination.factory.call()
        if isinstance(returned, tf.data.Dataset):
            examine_pipeline(examination, returned, watch)
            return "pipeline"
        if not isinstance(returned, tuple | list):
            raise wrong_result(examination.factory, returned, "(model, example_inputs), or a tf.data.Dataset")
        examine_model(examination, UserModel(examination.factory, returned), watch)
        return "model"
