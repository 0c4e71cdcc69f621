"""From files to batches: readers fill a series store, windows view it, and a plan orders them."""
