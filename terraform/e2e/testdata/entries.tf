# One entry of each kind, in spellings that the servers do not keep.
resource "muster_config_entry" "proxies" {
  kind        = "proxy-defaults"
  name        = "global"
  config_json = "{\"config\": {\"protocol\": \"http\", \"local_connect_timeout_ms\": 1000}, \"AccessLogs\": {}, \"Meta\": {}}"
}

locals {
  entries = {
    "mesh/mesh"               = { transparent_proxy = { mesh_destinations_only = true } }
    "service-defaults/api"    = { protocol = "HTTP", Namespace = "default", Expose = {} }
    "service-resolver/api"    = { connect_timeout = "90s", subsets = { v1 = { filter = "Service.Meta.version == v1" }, all = {} } }
    "service-splitter/api"    = { splits = [{ weight = 33.3, service = "a" }, { weight = 66.7, service = "b" }] }
    "service-router/api"      = { routes = [{ match = { http = { path_prefix = "/v2", methods = ["GET"], header = [] } }, destination = { service = "v2" } }] }
    "service-intentions/api"  = { sources = [{ name = "*", action = "deny" }, { name = "web", action = "allow" }, { name = "cron", action = "allow" }] }
    "jwt-provider/idp"        = { issuer = "idp", JSONWebKeySet = { remote = { uri = "https://idp.test/keys" } }, audiences = [] }
    "ingress-gateway/edge"    = { listeners = [{ port = 8080, protocol = "http", services = [{ name = "api" }] }] }
    "terminating-gateway/out" = { services = [{ name = "billing" }] }
    "api-gateway/front"       = { listeners = [{ name = "web", port = 8443, protocol = "http" }] }
    "http-route/shop"         = { parents = [{ name = "front" }], rules = [{ services = [{ name = "api" }] }] }
    "tcp-route/db"            = { parents = [{ name = "front" }], services = [{ name = "db" }] }

    "file-system-certificate/files" = { certificate = "/etc/cert.pem", private_key = "/etc/key.pem" }
  }
}

resource "muster_config_entry" "each" {
  for_each    = local.entries
  kind        = dirname(each.key)
  name        = basename(each.key)
  config_json = jsonencode(each.value)
  depends_on  = [muster_config_entry.proxies]
}

resource "muster_config_entry" "certificate" {
  kind        = "inline-certificate"
  name        = "shop"
  config_json = jsonencode({ Certificate = file("cert.pem") })
  private_key = file("key.pem")
}
