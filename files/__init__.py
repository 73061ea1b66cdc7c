"""Reading images and writing results safely."""
