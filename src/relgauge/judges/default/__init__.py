"""The default judge: a photo model and a text model under a small ordinal head."""
