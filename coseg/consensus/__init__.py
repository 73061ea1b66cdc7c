"""From described images and their maps to each superpixel's probability of being the object."""
