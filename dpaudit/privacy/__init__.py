"""What is claimed: claims, accountants, domains, neighbours and inputs."""
