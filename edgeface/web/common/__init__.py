"""Code shared by the door's page and the console. It must not import admin-host packages."""
