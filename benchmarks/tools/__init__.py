"""Further commands that fit constants and score quality, and the parts of the reports."""
