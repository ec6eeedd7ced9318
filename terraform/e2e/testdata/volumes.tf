resource "muster_csi_volume" "db" {
  volume_id    = "db"
  plugin_id    = "disks"
  capacity_min = "1MiB"
  secrets      = { password = "hunter2" }
  # order
  capability {
    access_mode     = "single-node-writer"
    attachment_mode = "file-system"
  }
  mount_options { mount_flags = ["noatime"] }
  topology_request {
    required {
      topology { segments = { zone = "a" } }
    }
  }
}

resource "muster_csi_volume_registration" "alias" {
  volume_id   = "alias"
  plugin_id   = "disks"
  external_id = muster_csi_volume.db.external_id
  secrets     = { password = "hunter2" }
  capability {
    access_mode     = "single-node-reader-only"
    attachment_mode = "file-system"
  }
}

resource "muster_dynamic_host_volume" "cache" {
  name       = "cache" # name
  parameters = { mode = "0750" }
  # order
  constraint {
    attribute = "$${attr.kernel.name}"
    value     = "linux"
  }
}

resource "muster_dynamic_host_volume_registration" "pages" {
  name      = "pages"
  node_id   = muster_dynamic_host_volume.cache.node_id
  host_path = "/srv/pages"
  capacity  = "1GB"
  capability {
    access_mode     = "single-node-reader-only"
    attachment_mode = "file-system"
  }
}
