"""The vision-language judge: one forward pass a pair, and the logits of the grades' digits."""
