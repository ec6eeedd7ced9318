# ACLs that deny by default, for trying Muster out. Anyone who reads this file
# knows the management token: use a random one anywhere that matters.
acl {
  enabled        = true
  default_policy = "deny"
  tokens {
    initial_management = "try-me"
  }
}
