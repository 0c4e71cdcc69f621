"""Why a user's own model or pipeline is slow or silently wrong, found by experiment."""
