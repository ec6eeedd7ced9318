# A lone server that only this machine can reach. The agent reads every *.hcl
# and *.json file here; check them with `muster validate /etc/muster.d`.
#
# For a cluster, run `muster cluster init` or `join` before the first start: a server
# that has led alone cannot join another cluster with that data. They replace this
# file, unless you have changed it. See
# /usr/share/doc/muster/docs/cluster.md.
server           = true
bootstrap_expect = 1
data_dir         = "/var/lib/muster"
bind_addr        = "127.0.0.1"

# Run `muster acl bootstrap` right after the first start. Whoever on this machine
# does so first gets the management token.
acl {
  enabled                  = true
  default_policy           = "deny"
  enable_token_persistence = true
}
