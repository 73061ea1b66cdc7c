"""What is done with a label image: its graph, its table, its drawings, and pooling over it."""
