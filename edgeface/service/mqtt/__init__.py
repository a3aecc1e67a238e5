"""MQTT integration: Home Assistant discovery, remote commands and revocation synchronisation."""
