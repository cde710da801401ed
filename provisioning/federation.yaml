# Who is in the federation. The coordinator keeps this file; it holds no secret.
format: 1
name: consortium

# The name by which hospitals reach the server. Use localhost for a pilot on one machine.
server:
  host: localhost
  port: 8002

# What the kits propose: a built-in policy, or a file beside this one. Each hospital decides.
policy: standard

sites: [norte, centro, sur]

# Admins also operate the server. Researchers submit jobs and download their own results.
admins: [coordinator@example.org]
researchers: []
