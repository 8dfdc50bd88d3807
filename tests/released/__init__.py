"""Files stored by earlier releases, which every later release must open. Never regenerate or edit them."""
