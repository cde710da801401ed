"""The coding model: its bundle, its heads and encoders, and how it is trained."""
