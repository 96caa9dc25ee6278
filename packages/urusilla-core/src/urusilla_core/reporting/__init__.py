"""Every output. Views list blocks, and renderers draw them. Users' text stays text in each."""
