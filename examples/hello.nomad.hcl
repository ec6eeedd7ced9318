job "hello" {
  group "web" {
    count = 2

    update {
      min_healthy_time = "1s"
    }

    task "greet" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while echo hello from $NOMAD_ALLOC_NAME; do sleep 5; done"]
      }

      resources {
        cpu    = 20
        memory = 16
      }
    }
  }
}
