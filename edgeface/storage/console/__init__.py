"""The console database: admins, API tokens, invitations and events."""
