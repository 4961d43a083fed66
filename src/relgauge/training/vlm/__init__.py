"""Fine-tuning a VLM, through the prompt and packing code that scores with it."""
