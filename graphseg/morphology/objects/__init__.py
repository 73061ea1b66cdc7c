"""`segment_objects`: bright or stained objects on a background."""
