# Installs the nodes' operating system in the folder $1.
# The workstation runs docker-registry from here, so the machine need not have it.
mmdebstrap --quiet --mode=root --variant=apt \
	--include=systemd,systemd-sysv,dbus,libpam-systemd,openssh-server,sudo,ca-certificates \
	--include=containerd,runc,iproute2,iptables,nftables,procps,curl,docker-registry \
	bookworm "$1"
chroot "$1" useradd --create-home --shell /bin/bash --password '*' ops

# Each node gets its own name and id, and none gets this machine's settings for apt.
rm -f "$1"/etc/hostname "$1"/var/lib/dbus/machine-id "$1"/etc/apt/apt.conf.d/99*
: >"$1"/etc/machine-id
