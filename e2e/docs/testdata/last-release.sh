# A cluster of the last release, and the new binary in the working directory.
ln -sf /run/release/muster /usr/bin/muster
ln -sf /run/current/muster muster
cat >/etc/muster.d/agent.hcl <<END
data_dir   = "/var/lib/muster"
bind_addr  = "$(hostname -i)"
retry_join = ["s1", "s2", "s3"]
performance { raft_multiplier = 2 }
END
case $(hostname) in
s?) echo 'server = true, bootstrap_expect = 3' >>/etc/muster.d/agent.hcl ;;
esac
mkdir -p /etc/systemd/system/muster.service.d
echo "ExecStart=/usr/bin/muster agent -config-dir /etc/muster.d" >/etc/systemd/system/muster.service.d/release.conf
systemctl start muster
