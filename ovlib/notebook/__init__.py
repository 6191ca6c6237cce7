"""What a notebook's cells use: set-up, saved outputs, the papers' protocols, widgets and exercises."""
