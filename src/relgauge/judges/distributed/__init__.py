"""Running a judge on Ray workers."""
