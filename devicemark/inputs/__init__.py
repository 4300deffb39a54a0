"""Users' files: tables of questions, and of replies that were made elsewhere."""
