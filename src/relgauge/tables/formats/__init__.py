"""One module for each outside format. To add one, write its module and list its reader in `detect.py`."""
