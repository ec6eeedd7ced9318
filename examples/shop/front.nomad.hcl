variable "program" { type = string }
variable "release" { default = "v1" }

job "front" {
  group "front" {
    count = 2

    # Callers get this long to learn that an instance is leaving.
    shutdown_delay = "1s"

    update {
      min_healthy_time = "1s"
    }

    network {
      port "http" {}
    }

    service {
      name = "front"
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

            upstreams {
              destination_name = "stock"
            }
          }
        }
      }
    }

    task "front" {
      driver = "raw_exec"

      config {
        command = var.program
      }

      env {
        LISTEN  = "${NOMAD_ADDR_http}"
        VERSION = var.release
      }

      template {
        destination = "local/settings.env"
        env         = true
        data        = "GREETING={{ keyOrDefault \"shop/greeting\" \"Hello\" | toJSON }}"
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
