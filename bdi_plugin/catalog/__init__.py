"""What a plan may call: tools, their schemas, and what is declared about them."""
