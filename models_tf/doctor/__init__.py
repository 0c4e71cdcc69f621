"""The doctor's checks of Keras models and `tf.data` pipelines."""
