variable "issuer" {}
variable "client_id" {}
variable "client_secret" {} # not marked sensitive, which the provider must do

resource "muster_acl_auth_method" "sso" {
  name               = "sso"
  type               = "oidc"
  max_token_ttl      = "60m"
  oidc_client_secret = var.client_secret
  config_json = jsonencode({
    OIDCDiscoveryURL    = var.issuer
    oidcclientid        = var.client_id
    OIDCScopes          = ["profile", "groups"]
    AllowedRedirectURIs = ["http://localhost:4649/oidc/callback"]
    ListClaimMappings   = { groups = "groups" }
    ClaimMappings       = {}
    BoundIssuer         = ""
    ClockSkewLeeway     = "90s"
  })
}

module "shop" {
  source      = "./team"
  name        = "shop"
  group       = "/Teams/Shop \"EU\""
  services    = ["shop", "basket"]
  upstreams   = ["bank"]
  auth_method = muster_acl_auth_method.sso.id
}

module "bank" {
  source      = "./team"
  name        = "bank"
  auth_method = muster_acl_auth_method.sso.id
}
