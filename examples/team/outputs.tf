output "namespace" {
  value = muster_namespace.team.name
}

output "key_prefix" {
  value = local.key_prefix
}

output "policy" {
  description = "The team's policy, to give to further tokens such as its CI's"
  value       = muster_acl_policy.team.name
}
