# What a scrape needs. Nomad's rules are in a block of their own, so one token serves both ports.
agent_prefix "" {
  policy = "read"
}

nomad {
  agent {
    policy = "read"
  }
  namespace "*" {
    capabilities = ["list-jobs"]
  }
}
