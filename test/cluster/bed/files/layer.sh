# Finishes the folder $1, which lies over Debian on every node. The folder $2
# gets the operator's ssh key and the registry's certificate.
layer=$1 keys=$2
mkdir -p "$keys"
ssh-keygen -q -t ed25519 -N '' -C ops -f "$keys/id_ed25519"
install -D -m 0644 "$keys/id_ed25519.pub" "$layer/etc/ssh/authorized_keys/ops"
mkdir -p "$layer/etc/ssh/sshd_config.d"
echo 'AuthorizedKeysFile /etc/ssh/authorized_keys/%u' >"$layer/etc/ssh/sshd_config.d/bed.conf"

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
	-subj /CN={{.Registry}} -addext subjectAltName=DNS:{{.Registry}} \
	-keyout "$keys/registry.key" -out "$keys/registry.crt"
cp "$keys/registry.crt" "$layer/etc/containerd/"

cd "$layer/etc/systemd/system"
mkdir multi-user.target.wants
ln -s ../kubelet.service multi-user.target.wants/

# A node shares the machine's kernel, clock and disk, which these units would change or use.
for unit in systemd-{sysctl,binfmt,modules-load,timesyncd,random-seed,pstore,remount-fs}.service \
	proc-sys-fs-binfmt_misc.{automount,mount} sys-kernel-{debug,tracing,config}.mount \
	sys-fs-fuse-connections.mount dev-hugepages.mount systemd-journald-audit.socket \
	getty.target console-getty.service {apt-daily,apt-daily-upgrade,fstrim,e2scrub_all}.timer \
	e2scrub_reap.service docker-registry.service; do
	ln -s /dev/null "$unit"
done
