job "nightly" {
  type = "batch"
  periodic {
    crons     = ["@daily"]
    time_zone = "Europe/Berlin"
  }
  parameterized { meta_required = ["size"] }

  task "report" {
    driver = "raw_exec"
    config { command = "/bin/true" }
    env = { A = "b" }
    dispatch_payload { file = "in" }
  }
}
