"""Working with search engines: replaying queries to get an arm, and writing files for their evaluation tools."""
