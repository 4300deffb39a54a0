"""Driving a phone or a board through the user's own `adb` or `ssh`. Nothing here knows of models."""
