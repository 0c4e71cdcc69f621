"""The `model.py` that a port delivers works without twinbench."""

import subprocess
import sys

import numpy as np

from tests.frameworks import inside

LOAD_SAVE_AND_LOAD = """
import sys; sys.modules.update(dict.fromkeys(["harness", "models_tf"]))
import keras, numpy as np, model
keras.saving.load_model("model.keras").save("again.keras")
loaded, expected = keras.saving.load_model("again.keras"), np.load("expected.npz")
assert len(loaded.weights) == 2
np.testing.assert_allclose(loaded(expected["x"]), expected["y"], atol=1e-6)
"""


@inside("tf")
def test_a_loop_whose_layer_is_also_called_outside_it_loads_alone(framework, tmp_path):
    import keras

    from models_tf.convert.loop_layer import Loop
    from models_tf.convert.standalone import loop_layer_source

    dense = keras.layers.Dense(3, "tanh")
    frame, state = keras.Input(batch_shape=(2, 3)), keras.Input(batch_shape=(2, 3))
    step = keras.Model([frame, state], [dense(frame + state)])
    frames = keras.Input(batch_shape=(5, 2, 3))
    (last,) = Loop(step, sequences=1, carried=1)([frames, frames[0]])
    model = keras.Model(frames, dense(last))
    x = np.random.default_rng(0).standard_normal((5, 2, 3), np.float32)
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "expected.npz", x=x, y=model(x))
    (tmp_path / "model.py").write_text(loop_layer_source())
    subprocess.run([sys.executable, "-c", LOAD_SAVE_AND_LOAD], cwd=tmp_path, check=True)


@inside("tf")
def test_a_deep_model_comes_with_a_file_that_lets_keras_load_it(framework, tmp_path):
    import keras

    from models_tf.convert.functional import depth_of, functional
    from models_tf.convert.standalone import model_source

    x = y = keras.Input((1,))
    for _ in range(1100):
        y = -y
    functional([x], [y]).save(tmp_path / "model.keras")
    assert model_source(False, 100) is None
    (tmp_path / "model.py").write_text(model_source(False, depth_of([y])))
    code = "import keras, model; keras.saving.load_model('model.keras')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
