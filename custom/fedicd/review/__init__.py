"""The coders' service. It runs inside one hospital, and never talks to the federation."""
