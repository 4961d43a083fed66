"""Results as text, Markdown and HTML. Importing this package registers the renderers of each result type."""

from relgauge.report import markdown, pages, terminal, validation

__all__ = ["markdown", "pages", "terminal", "validation"]
