"""Co-segments a collection of any size into a folder."""
