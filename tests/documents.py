"""Comparing JSON documents."""


def assert_within(part, whole):
    """Assert that `whole` has all that `part` has. Its dicts may have more keys."""
    if isinstance(part, dict):
        for key in part:
            assert_within(part[key], whole[key])
    elif isinstance(part, list):
        for pair in zip(part, whole, strict=True):
            assert_within(*pair)
    else:
        assert part == whole
