# One server, with two services.
server           = true
bootstrap_expect = 1
node_name        = "alpha"
bind_addr        = "127.0.0.1"
data_dir         = "/var/lib/muster"
encrypt          = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="
recursors        = ["192.0.2.53", "192.0.2.54:5353"]

node_meta { rack = "r1" }
ports = { http = 8501 }

dns_config {
  enable_truncate = true
  service_ttl { "*" = "30s" }
}

acl {
  enabled        = true
  default_policy = "deny"
  tokens { initial_management = "s3cret-root" }
}

service {
  name  = "web"
  port  = 8080
  tags  = ["blue", "v2"]
  token = "s3cret-web"
  weights { passing = 5, warning = 1 }
  check {
    http     = "http://localhost:8080/health"
    interval = "10s"
    header { Authorization = ["Bearer s3cret"] }
  }
  check { ttl = "1m" }
}

service {
  name                = "db"
  enable_tag_override = true
}
