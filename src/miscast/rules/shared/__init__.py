"""What rules and edits both need to know: origins, routes, spellings and names."""
