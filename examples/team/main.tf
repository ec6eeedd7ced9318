# A team: its namespace, its keys, its service names, and who is in it.

terraform {
  required_providers {
    muster = { source = "local/muster/muster" }
  }
}

locals {
  key_prefix = "${var.name}/"
  services   = var.services == null ? toset([var.name]) : var.services
}

resource "muster_namespace" "team" {
  name        = var.name
  description = "The jobs and variables of team ${var.name}"

  # A raw_exec task runs as the agent, and could read every team's secrets.
  capabilities { disabled_task_drivers = ["raw_exec"] }
}

# The keys are the team's to write, so only a rule names their prefix. A muster_key_prefix would delete them.
resource "muster_acl_policy" "team" {
  name        = "team-${var.name}"
  description = "What team ${var.name} and its jobs may do, on both APIs"
  rules       = <<-RULES
    namespace "${muster_namespace.team.name}" {
      policy = "write"
      variables {
        path "*" { capabilities = ["write", "read", "list", "destroy"] }
      }
    }
    key_prefix "${local.key_prefix}" { policy = "write" }
    %{~for service in local.services~}
    service "${service}" { policy = "write", intentions = "write" }
    %{~endfor~}
    %{~for service in setsubtract(var.upstreams, local.services)~}
    service "${service}" { policy = "read", intentions = "deny" }
    %{~endfor~}
    consul {
      node_prefix "" { policy = "read" }
    }
  RULES
}

resource "muster_acl_binding_rule" "team" {
  auth_method = var.auth_method
  description = "Members of team ${var.name}"
  selector    = "`${coalesce(var.group, var.name)}` in list.groups"
  bind_type   = "policy"
  bind_name   = muster_acl_policy.team.name
}
