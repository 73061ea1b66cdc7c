"""Slow, plain versions of the kernels. They import nothing from smalti."""
