job "full" {
  meta { owner = "a" }
  constraint {
    attribute = "${attr.kernel.name}"
    value = "linux"
  }
  constraint { distinct_hosts = true }
  update { max_parallel = 2 }
  group "web" {
    count = 2
    scaling { max = 4 }
    spread {
      attribute = "${node.datacenter}"
      target "dc1" { percent = 50 }
    }
    affinity {
      attribute = "${meta.x}"
      value = "y"
    }
    network {
      port "http" {}
      port "adm" { static = 9000 }
    }
    service {
      provider = "nomad"
      port = "http"
      tags = ["a"]
      check_restart { limit = 2 }
      check {
        type = "http"
        path = "/"
        interval = "2s"
        timeout = "1s"
        header { A = ["b"] }
      }
    }
    task "app" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args = ["1"]
      }
      env { RELEASE = "1" }
      identity { env = true }
      identity {
        name = "x"
        aud = ["y"]
        file = true
      }
      service {
        name = "${TASK}-x"
        provider = "nomad"
      }
      template {
        data = "x"
        destination = "local/x"
      }
      action "a" { command = "/bin/ls" }
    }
  }
}
