data "muster_keys" "app" {
  key {
    name = "port"
    path = "app/port"
  }
  key {
    name    = "absent"
    path    = "app/absent"
    default = "fallback"
  }
}
data "muster_key_prefix" "settings" {
  path_prefix = "settings/"
  subkey {
    name = "size"
    path = "nested/size"
  }
}
data "muster_service" "db" {
  name = "db"
  tag  = "fast"
}
data "muster_service" "none" {
  name   = "db"
  filter = "ServicePort == 1"
}
data "muster_services" "all" {}
data "muster_nodes" "racked" {
  query_options { node_meta = { rack = "a" } }
}

output "seen" {
  value = join(" ", [
    data.muster_keys.app.var.port, data.muster_keys.app.var.absent,
    data.muster_key_prefix.settings.var.size, data.muster_key_prefix.settings.subkeys.colour,
    "${data.muster_service.db.service[0].address}:${data.muster_service.db.service[0].port}", length(data.muster_service.none.service),
    data.muster_services.all.services.db, data.muster_services.all.tags.fast,
    one(data.muster_nodes.racked.node_names), data.muster_nodes.racked.datacenter,
  ])
}
