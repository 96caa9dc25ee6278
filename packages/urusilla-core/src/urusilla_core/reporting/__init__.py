"""Terminal, HTML and CSV views. Task and model text stays text in each."""
