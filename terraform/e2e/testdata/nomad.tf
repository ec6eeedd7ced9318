resource "muster_namespace" "shop" {
  name        = "shop"
  description = "the shop"
  meta        = { team = "shop" }
  capabilities { disabled_task_drivers = ["docker"] }
}

resource "muster_variable" "db" {
  namespace = muster_namespace.shop.name
  path      = "db/login"
  items     = { password = "hunter2" }
}

resource "muster_job" "web" {
  detach = true # the tests that use this file have no nodes
  hcl2 { vars = { count = 2 } }
  jobspec = <<-JOB
    variable "count" { type = number }
    job "web" {
      namespace = "${muster_namespace.shop.name}"
      group "web" {
        count = var.count
        volume "data" {
          type      = "host"
          source    = "pages"
          read_only = true
        }
        task "serve" {
          driver = "raw_exec"
          config { command = "/bin/true" }
        }
      }
    }
  JOB
}
