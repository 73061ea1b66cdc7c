"""What describes an image and its superpixels: classic features, or a vision transformer's."""
