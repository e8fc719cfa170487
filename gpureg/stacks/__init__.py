"""Aligning the frames of a time-lapse, or serial sections."""
