"""How much the doctor reads of a `tf.data` pipeline."""

from pathlib import Path
from unittest import mock

from harness.doctor import clock
from harness.model.file_factory import FileFactory
from tests.doctor.clocks import TickingClock
from tests.frameworks import inside


@inside("tf")
def test_a_reading_ends_with_the_data_the_count_or_the_time(framework):
    import tensorflow as tf

    from models_tf.doctor.pipeline_stages import Stage
    from models_tf.doctor.trace_recorder import TraceRecorder

    stage = Stage.of(tf.data.Dataset.range(100).batch(10), TraceRecorder(FileFactory(Path("data.py"), "factory")))
    with mock.patch.object(clock, "current", TickingClock()):
        whole = stage.read()
        first = stage.read(30)
    assert whole.is_whole and len(set(whole.digests)) == 100
    assert not first.is_whole and first.digests == whole.digests[:30]
    with mock.patch.object(clock, "current", TickingClock(0.5)):
        slow = stage.read()
    assert not slow.is_whole and 0 < len(slow.digests) < 100 and slow.element_s == 0.5
