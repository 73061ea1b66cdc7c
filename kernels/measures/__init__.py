"""The properties of labeled regions, which are measured on their runs."""
