"""How each command's result is shown, in a terminal or a notebook."""
