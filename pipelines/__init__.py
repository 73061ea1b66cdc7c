"""What a command does with each file: read it, label it, and write the outputs."""
