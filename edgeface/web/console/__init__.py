"""`edgeface serve`: the admin pages of a site, and the threads that synchronise its doors."""
