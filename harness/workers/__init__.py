"""Worker processes. No process imports both frameworks, so all framework code runs in one of these."""
