"""Races against peers (`test_*.py`), the inputs that they share, and the main commands."""
