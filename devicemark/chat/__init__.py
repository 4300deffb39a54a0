"""Chat templates, thinking modes and markers, and splitting a reply into its thought and its answer."""
