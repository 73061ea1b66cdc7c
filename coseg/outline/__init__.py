"""Full-size outlines: masks refined pixel by pixel, and cutouts with a soft alpha."""
