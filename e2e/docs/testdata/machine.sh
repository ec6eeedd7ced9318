# The first process of a machine, in namespaces of its own. It has no cgroups and
# no Docker socket, and its changes to /etc, /usr and /var are thrown away.
ip link set lo up
hostname "$NAME"
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /sys/fs/cgroup
for dir in etc usr var; do
    mkdir /run/$dir.upper /run/$dir.work
    mount -t overlay overlay -o lowerdir=/$dir,upperdir=/run/$dir.upper,workdir=/run/$dir.work /$dir
done
mkdir -m 1777 /run/tmp
echo "$HOSTS" >/etc/hosts

mkdir /run/current /run/release
mount --bind -o ro "$BIN" /run/current
mount --bind -o ro "$RELEASE" /run/release

# What the Debian package installs.
getent passwd muster >/dev/null || useradd --system --user-group muster
rm -rf /etc/muster.d /var/lib/muster /etc/systemd/system/muster.service.d
ln -sf /run/current/muster /usr/bin/muster
install -d -m 2750 -g muster /etc/muster.d
install -m 640 ../../packaging/debian/agent.hcl /etc/muster.d/agent.hcl
install -D -m 644 ../../packaging/debian/muster.service /usr/lib/systemd/system/muster.service
install -d -m 711 -o muster -g muster /var/lib/muster
install -m 755 testdata/systemctl.sh /usr/bin/systemctl

echo booted
# While it waits, bash reaps the orphans.
while sleep 3600; do :; done
