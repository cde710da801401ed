"""`fedicd study`: each site alone, federated and pooled, on one machine."""
