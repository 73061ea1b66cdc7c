"""Components, distances and the watershed, tile by tile."""
