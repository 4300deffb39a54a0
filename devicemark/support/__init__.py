"""What any part may use: files, the Hub, the machine, and errors."""
