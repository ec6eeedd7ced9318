# An empty Muster on one machine. On the other, a real Consul with a key and a real Nomad with a job.
wait_for() { timeout 60 bash -c "until $1; do sleep 0.3; done"; }

if [ "$(hostname)" = new ]; then
    echo try-me >new.token
    muster agent -dev -config-file examples/acl.hcl >agent.log 2>&1 &
    exit
fi

echo 11111111-1111-4111-8111-111111111111 >old.token
mkdir consul.d
cat >consul.d/agent.hcl <<END
server               = true
bootstrap_expect     = 1
data_dir             = "/var/lib/consul"
bind_addr            = "127.0.0.1"
client_addr          = "0.0.0.0"
disable_update_check = true
performance { raft_multiplier = 1 }
acl {
  enabled        = true
  default_policy = "deny"
  tokens { master = "$(cat old.token)" }
}
END
consul agent -config-dir consul.d >consul.log 2>&1 &

cat >nomad.hcl <<END
data_dir             = "/var/lib/nomad"
disable_update_check = true
advertise { http = "10.0.0.2", rpc = "10.0.0.2", serf = "10.0.0.2" }
server    { enabled = true, bootstrap_expect = 1 }
acl       { enabled = true }
consul    { auto_advertise = false, server_auto_join = false, client_auto_join = false }
END
nomad agent -config nomad.hcl >nomad.log 2>&1 &

echo 22222222-2222-4222-8222-222222222222 >old-nomad.token
wait_for 'consul kv put -token-file old.token app/port 8080'
wait_for 'nomad acl bootstrap old-nomad.token'
nomad job run -token "$(cat old-nomad.token)" -detach examples/hello.nomad.hcl
