variable "program" { type = string }
variable "release" { default = "v1" }

job "stock" {
  group "stock" {
    count = 2

    # Callers get this long to learn that an instance is leaving.
    shutdown_delay = "1s"

    update {
      min_healthy_time = "1s"
    }

    # On a real node, give this port a host_network on loopback: then only the sidecar can be reached from outside.
    network {
      port "http" {}
    }

    service {
      name = "stock"
      port = "http"

      check {
        type     = "http"
        path     = "/health"
        interval = "1s"
        timeout  = "5s"
      }

      connect {
        sidecar_service {
          proxy {
            local_service_address = "${NOMAD_IP_http}"
          }
        }
      }
    }

    task "stock" {
      driver = "raw_exec"

      config {
        command = var.program
      }

      env {
        LISTEN  = "${NOMAD_ADDR_http}"
        VERSION = var.release
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
