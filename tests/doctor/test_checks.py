"""Each check on the rarer forms of its fault, and on what only looks like it."""

from pathlib import Path

import pytest

from tests.doctor.running import findings_of

CASES = Path(__file__).parent
# By check and factory: words of its one finding, or None if it must have none.
OUTCOMES = {
    "examples-mix": {
        "torch_cases.py:time_first": None,
        "torch_cases.py:flattened_frames": None,
        "torch_cases.py:viewed_as_time_first": "meant to swap axes",
        "torch_cases.py:attention_over_the_batch": "model.layers[0].self_attn.batch_first = True",
        "torch_cases.py:time_first_on_a_loader": "Your data has its examples on axis 0",
        "torch_cases.py:both_directions_in_one_view": "meant to swap axes",
        "keras_cases.py:mean_over_the_batch": "tf.reduce_mean(x, 0)",
    },
    "wrong-gradient": {
        "torch_cases.py:reversed_gradient": None,
        "torch_cases.py:spike": None,
        "torch_cases.py:clamped_straight_through": None,
        "torch_cases.py:scaled_signs": None,
        "torch_cases.py:constant_gradient": "return upstream",
        "torch_cases.py:slope_left_out": "finite differences",
    },
    "broadcast-loss": {
        "torch_cases.py:squeezed_outputs": None,
        "torch_cases.py:squeezed_against_a_column": "every output against every target",
        "torch_cases.py:quantiles": None,
        "torch_cases.py:two_sigmoids": "ends in a sigmoid",
        "torch_cases.py:one_sigmoid": None,
        "torch_cases.py:sigmoid_and_distance": None,
        "torch_cases.py:log_softmax_twice": None,
        "keras_cases.py:column_against_a_vector": None,
        "keras_cases.py:own_loss_on_a_column": "every output against every target",
        "keras_cases.py:softmax_that_keras_looks_behind": None,
        "keras_cases.py:two_softmaxes": "ends in a softmax",
        "torch_cases.py:likelihood_of_probabilities": ".log()",
        "torch_cases.py:likelihood_of_logits": "takes the logarithms of probabilities",
        "torch_cases.py:log_probabilities": None,
        "keras_cases.py:logits_for_probabilities": "from_logits=True",
        "keras_cases.py:binary_logits_for_probabilities": "from_logits=True",
        "keras_cases.py:smoothed_binary_logits": None,
    },
    "no-gradient": {
        "torch_cases.py:layer_in_a_list": "20 weights that the model does not list, so",
        "torch_cases.py:layer_made_in_forward": "made anew in every call",
        "torch_cases.py:teacher_in_a_list": None,
        "torch_cases.py:optimiser_of_another_model": "holds none",
        "torch_cases.py:logits": None,
        "keras_cases.py:bias_that_cancels": None,
        "keras_cases.py:plain_variable": "on 2 weights",
    },
    "inference-dropout": {
        "torch_cases.py:functional_dropout": "F.dropout(dense(x))",
        "torch_cases.py:dropout_in_attention": "dropout_p=0.5",
        "torch_cases.py:sampling_beside_dropout": None,
        "keras_cases.py:dropout_that_is_told_to_train": "training=True",
    },
    "unpaired-zip": {
        "keras_cases.py:zip_of_two_shuffles": "of 64 pairs",
        "keras_cases.py:zip_of_shuffles_with_one_seed": None,
        "keras_cases.py:zip_for_mixup": None,
    },
    "weak-shuffle": {
        "torch_cases.py:sorted_job": "shuffle=True",
        "torch_cases.py:shuffled_job": None,
        "torch_cases.py:sorted_list_of_batches": "come sorted",
        "keras_cases.py:sorted_dicts": "buffer of 4",
        "keras_cases.py:sequences_then_shuffle": None,
        "keras_cases.py:small_buffer_on_mixed_rows": None,
    },
    "repeated-epochs": {
        "keras_cases.py:fixed_shuffle": "reshuffle_each_iteration",
        "keras_cases.py:fixed_shuffle_for_a_split": None,
        "keras_cases.py:noise_seeded_by_place": "the very same 64 examples",
        "keras_cases.py:cached_examples": "cache() keeps the first pass",
        "torch_cases.py:reseeded_sampler": "The loader shuffles",
        "torch_cases.py:noise_seeded_by_place": "The loader draws random numbers",
        "torch_cases.py:in_order": None,
    },
    "leaking-split": {
        "torch_cases.py:shuffled_job": None,
        "torch_cases.py:validated_on_training_rows": "20 of 60 validation examples",
        "keras_cases.py:limited_steps": None,
        "keras_cases.py:filtered_by_place": "of its 80 rows",
        "keras_cases.py:filtered_by_value": None,
        "keras_cases.py:taken_after_a_filter": "reshuffle_each_iteration=False",
    },
    "superlinear-step": {"keras_cases.py:stock_layer_on_short_sequences": None},
    "graph-break": {"torch_cases.py:recurrent_after_a_layer": None, "torch_cases.py:scanning": None},
    "unrepeatable": {"keras_cases.py:unseeded_parallel_noise": None},
}


@pytest.mark.parametrize(("check", "factory"), [(check, each) for check in OUTCOMES for each in OUTCOMES[check]])
def test_a_fault_is_told_from_what_looks_like_it(monkeypatch, check, factory):
    words = OUTCOMES[check][factory]
    findings = findings_of(monkeypatch, f"{CASES}/{factory}", check)
    assert len(findings) == bool(words), findings
    assert all(words in " ".join(str(each[key]) for key in ("evidence", "place", "cure", "code")) for each in findings)
