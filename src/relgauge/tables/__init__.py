"""Users' files to tables, and back out."""
