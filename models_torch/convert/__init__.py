"""A user's own torch model: loading it, capturing it as a neutral graph, and looking into it."""
