"""The page on which people label an audit."""
