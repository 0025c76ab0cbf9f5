"""From a workspace's YAML to checked pipelines."""
