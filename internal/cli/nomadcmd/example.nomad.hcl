# A variable takes its value from -var, -var-file or NOMAD_VAR_greeting.
variable "greeting" {
  default = "hello"
}

job "example" {
  # A service is kept running. The other types are batch, system and sysbatch.
  type = "service"

  # A change replaces one allocation at a time, and is undone if one stays unhealthy.
  update {
    max_parallel     = 1
    min_healthy_time = "2s"
    auto_revert      = true
  }

  # The tasks of a group run together on one node.
  group "greeter" {
    count = 1

    task "greet" {
      # raw_exec runs a program with no isolation. It is on in an agent started with -dev.
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while sleep 1; do echo \"$GREETING\"; done"]
      }

      env {
        GREETING = var.greeting
      }

      # MHz and MiB.
      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
