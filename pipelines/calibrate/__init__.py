"""Learns each camera from its own footage, and corrects it by the frames that a person has counted."""
