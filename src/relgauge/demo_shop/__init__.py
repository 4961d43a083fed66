"""The small shop that `relgauge demo` generates."""
