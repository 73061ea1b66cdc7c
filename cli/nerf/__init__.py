"""The `smalti nerf` commands."""
