"""What the commands find out: typed records, how they are stored, and how they are shown and reported."""
