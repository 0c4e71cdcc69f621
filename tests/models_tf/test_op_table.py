"""Registering ops."""

import pytest

from tests.frameworks import inside


@inside("tf")
def test_an_op_cannot_be_registered_twice(framework):
    import models_tf.convert.ops  # noqa: F401  (fills the table)
    from models_tf.convert.op_table import OPS, op

    relu = OPS["relu"]
    with pytest.raises(ValueError, match="relu is registered twice"):
        op("relu")(lambda b, x: x)
    assert OPS["relu"] is relu
