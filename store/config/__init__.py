"""From the config file to a Catalog."""
