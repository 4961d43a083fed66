"""The text-only judge: a fine-tuned encoder over the item's text and a generated caption of its picture."""
