# A task that keeps failing, for docs/troubleshooting.md.
job "crash" {
  group "crash" {
    task "main" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo cannot reach the database >&2; exit 3"]
      }

      resources {
        cpu    = 10
        memory = 16
      }
    }
  }
}
