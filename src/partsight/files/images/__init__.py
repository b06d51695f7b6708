"""Decoding of images and video, and PNG encoding."""
