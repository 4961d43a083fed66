"""Tables of figures, whose cells are the same in the terminal, in Markdown and on a page."""
