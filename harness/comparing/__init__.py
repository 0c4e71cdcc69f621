"""`twinbench compare`: prove that the arms compute the same thing, then time them."""
