"""The size of an image or a map."""

Size = tuple[int, int]  # height, width
