resource "muster_node_pool" "shop" {
  name        = "shop"
  description = "the shop"
  meta        = { tier = "a" }
}

resource "muster_job" "idle" {
  jobspec = <<-JOB
    job "idle" {
      node_pool = "${muster_node_pool.shop.name}"
      group "idle" {
        count = 0
        task "idle" {
          driver = "raw_exec"
          config { command = "/bin/true" }
        }
      }
    }
  JOB
}

resource "muster_nomad_acl_policy" "shop" {
  name      = "shop"
  rules_hcl = "node_pool \"shop\" { policy = \"read\" }"
}

resource "muster_nomad_acl_policy" "web" {
  name        = "web"
  description = "for the job"
  rules_hcl   = "namespace \"default\" { policy = \"read\" }"
  job_acl {
    namespace = "default"
    job_id    = "web"
  }
}

resource "muster_nomad_acl_role" "shop" {
  name = "shop"
  policy { name = muster_nomad_acl_policy.shop.name }
}

resource "muster_nomad_acl_token" "shop" {
  name           = "deploy"
  type           = "client"
  expiration_ttl = "90m"
  role { id = muster_nomad_acl_role.shop.id }
}
