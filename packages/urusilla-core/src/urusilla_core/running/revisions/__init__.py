"""What a study's earlier runs mean for its next one: calls to reuse, and changes to list."""
