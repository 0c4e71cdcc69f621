"""The path from files to batches.

The readers fill a `SeriesStore`, `Windows` cuts its series into examples, and a `Plan` orders those into batches.
`make_examples` does all of that for a user's own training.
"""
