variable "release" {
  type        = string
  default     = "one"
  description = "What to run."
  validation {
    condition     = strlen(var.release) > 1
    error_message = "The release is too short."
  }
}

variable "ports" {
  type    = map(number)
  default = { http = 0, admin = 9000 }
}

variables {
  zones = ["a", "b"]
  count = 2
}

locals {
  banner = "${local.name} ${upper(var.release)}"
  name   = "shop"
}

job "language" {
  name        = local.name
  datacenters = [for zone in var.zones : "dc-${zone}"]
  meta = {
    "a.b"  = 1
    banner = local.banner
  }

  constraint {
    attribute = attr.kernel.version
    version   = ">= 3"
  }
  constraint {
    attribute = "${meta.rack}"
    regexp    = "r[0-9]"
  }
  constraint {
    distinct_property = "${meta.rack}"
    value             = 2
  }
  constraint {
    operator = "distinct_hosts"
    value    = true
  }
  affinity {
    attribute        = "${meta.disks}"
    set_contains_any = "ssd,nvme"
    weight           = -20
  }
  ui {
    description = "A *shop*."
    link {
      label = "Docs"
      url   = "https://example.com/"
    }
  }

  group "web" {
    count          = var.count
    shutdown_delay = "1m30s"
    scaling {
      max = 5
      policy {
        cooldown = "1m"
        check "load" {
          strategy "target-value" { target = 0.5 }
        }
      }
    }
    network {
      dynamic "port" {
        for_each = var.ports
        iterator = p
        labels   = [p.key]
        content { static = p.value }
      }
    }
    service {
      provider = "nomad"
      port     = "http"
      tags     = concat(["${NOMAD_ALLOC_ID}"], formatlist("zone=%s", var.zones))
      check {
        type     = "http"
        path     = "/"
        interval = "2s"
        timeout  = 1000000000
        header { Accept = ["text/plain"] }
      }
    }

    task "app" {
      driver = "qemu"
      config {
        image = "shop:${var.release}"
        args  = ["${NOMAD_PORT_http}", "${attr.unique.network.ip-address}:${ node.unique.name }", "${env["A"]}", "$${HOME}", 3, "${meta.a[0]}"]
        labels = { team = "web" }
        mount {
          type = "tmpfs"
          tmpfs_options { size = 100 }
        }
        nested = { a = { b = 1 }, c = [{ d = { e = true } }] }
      }
      env {
        BARE  = NOMAD_TASK_DIR
        UPPER = upper("${node.class}")
        JSON  = jsonencode({ dir = "${NOMAD_ALLOC_DIR}" })
        TRY   = try(var.zones[5], "none")
        SUM   = sha256("x")
        NET   = cidrhost("10.0.0.0/24", 5)
        YAML  = yamldecode("a: b").a
        ON    = true
        SWAP  = replace("a-b", "-", "_")
        SIZE  = length(var.zones)
      }
      identity { env = true }
      template {
        destination = "local/app.conf"
        data        = <<-EOT
          listen {{ env "NOMAD_ADDR_http" }}
            ${NOMAD_TASK_DIR}
          %{ for zone in var.zones ~}
          zone ${zone}
          %{ endfor ~}
        EOT
        wait {
          min = "1s"
          max = "2s"
        }
      }
    }
  }
}
