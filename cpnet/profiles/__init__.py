"""What is learnt about one fixed camera: its view, its fixtures, its scale and the correction of its counts."""
