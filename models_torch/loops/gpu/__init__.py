"""The fused kernel on a GPU: the part of a step that leads from state to state, generated for Triton."""
