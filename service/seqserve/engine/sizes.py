"""The sizes to which both generating engines round their buffers."""


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def bucket_size(size: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16 and so on: few distinct sizes, and at most a third wasted."""
    return round_up(size, 1 << max((size - 1).bit_length() - 2, 0))


def bucket_sizes(top: int) -> list[int]:
    """The bucket sizes up to `top`, the highest first."""
    return sorted({min(bucket_size(size), top) for size in range(1, top + 1)}, reverse=True)
