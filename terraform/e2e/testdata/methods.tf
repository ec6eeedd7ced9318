resource "muster_acl_auth_method" "pods" {
  name                = "pods"
  type                = "kubernetes"
  config_json         = jsonencode({ Host = "127.0.0.1:1" })
  service_account_jwt = "hunter2"
}

resource "muster_acl_binding_rule" "pods" {
  auth_method = muster_acl_auth_method.pods.id
  selector    = "serviceaccount.namespace == shop"
  bind_type   = "templated-policy"
  bind_name   = "builtin/service"
  bind_vars { name = "$${serviceaccount.name}" }
}

resource "muster_nomad_acl_auth_method" "admins" {
  name          = "admins"
  type          = "OIDC"
  max_token_ttl = "1h0m0s"
  default       = true
  config {
    oidc_discovery_url    = var.issuer
    oidc_client_id        = var.client_id
    oidc_client_secret    = var.client_secret
    oidc_scopes           = ["groups"]
    allowed_redirect_uris = ["http://localhost:4649/oidc/callback"]
    list_claim_mappings   = { groups = "groups" }
    clock_skew_leeway     = "90s"
  }
}

resource "muster_nomad_acl_binding_rule" "admins" {
  auth_method = muster_nomad_acl_auth_method.admins.id
  selector    = "admins in list.groups"
  bind_type   = "management"
}
