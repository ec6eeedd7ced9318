resource "muster_keys" "app" {
  key {
    path   = "app/port"
    value  = 5432
    flags  = 18446744073709551615
    delete = true
  }
  key {
    path   = "app/odd ?#%/é"
    value  = ""
    delete = true
  }
}

resource "muster_key_prefix" "settings" {
  path_prefix = "settings/"
  subkeys     = { colour = "blue", "nested/size" = "3", blank = "" }
  subkey {
    path  = "flagged"
    value = "yes"
    flags = 7
  }
}

resource "muster_node" "db" {
  name    = "db-host"
  address = "10.3.0.1"
  meta    = { rack = "a" }
}

resource "muster_service" "db" {
  node    = muster_node.db.name
  name    = "db"
  port    = 5432
  tags    = ["primary", "fast"]
  meta    = { engine = "postgres" }
  weights = { passing = 3, warning = 1 }
  check {
    check_id = "db-alive"
    name     = "db answers"
    http     = "http://10.3.0.1/health"
    interval = "1m30s"
    timeout  = "2s"
    header {
      name  = "Accept"
      value = ["text/plain"]
    }
  }
}

resource "muster_acl_policy" "app" {
  name        = "app"
  datacenters = ["dc1", "dc2"]
  rules       = <<-RULES
    # Comments and   spacing come back untouched.
    key_prefix "app/" { policy = "read" }
  RULES
}

resource "muster_acl_role" "app" {
  name     = "app"
  policies = [muster_acl_policy.app.id]
  service_identities { service_name = "web" }
  node_identities {
    node_name  = "web-host"
    datacenter = "dc1"
  }
  templated_policies {
    template_name = "builtin/service"
    template_variables { name = "api" }
  }
}

resource "muster_acl_token" "app" {
  description     = "the app"
  roles           = [muster_acl_role.app.name]
  expiration_time = "2090-01-01T00:00:00Z"
}

resource "muster_intention" "web_db" {
  source_name      = "web"
  destination_name = "db"
  action           = "allow"
  description      = "orders"
  meta             = { team = "shop" }
}
