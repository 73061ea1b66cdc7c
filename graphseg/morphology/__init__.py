"""Connected components, distances, the watershed, and the objects that they find."""
