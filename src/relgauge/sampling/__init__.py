"""From a query log to a stratified sample."""
