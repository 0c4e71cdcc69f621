"""The precisions that both frameworks offer alike. Weights, Adam and the loss are float32 in all of them."""

# Parity's limits: about 25 times the rounding of TF32 and of bfloat16.
TOLERANCES = {"float32": 1e-4, "tf32": 1.25e-2, "bf16": 1e-1}
