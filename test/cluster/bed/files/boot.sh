# Boots a node. It runs in the node's folder, as process 1 of new namespaces.
name=$1 address=$2 layers=$3
[[ $$ == 1 ]] || { echo "this script must have namespaces of its own" >&2; exit 1; }
mount --make-rprivate /

until [[ $(ip link) == *eth0* ]]; do sleep 0.1; done # Node.PowerOn plugs it in.
hostname "$name"
ip link set lo up
ip address add "$address/24" dev eth0
ip link set eth0 up
ip route add default via {{.Workstation}} # which leads no further

mount -t overlay -o "lowerdir=$layers,upperdir=upper,workdir=work" overlay root
mount --bind var root/var # containerd's overlays cannot lie on another

# No namespace isolates most of /proc/sys, so it is read-only. The kubelet
# insists on six settings, and finds them in private files.
mount -t proc proc root/proc
mount --bind -o ro root/proc/sys root/proc/sys
[[ ! -e root/proc/sysrq-trigger ]] || mount --bind /dev/null root/proc/sysrq-trigger
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	path=${setting%=*}
	echo "${setting#*=}" >"sysctl-${path##*/}"
	mount --bind "sysctl-${path##*/}" "root/proc/sys/$path"
done
mount -t sysfs -o ro sysfs root/sys
mount -t cgroup2 cgroup2 root/sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs root/run

# The node sees no disk, and neither the kernel's log nor its console.
mount -t tmpfs -o mode=755 tmpfs root/dev
mkdir root/dev/{pts,shm}
for device in null zero full random urandom tty kmsg:null console:null; do
	touch "root/dev/${device%:*}"
	mount --bind "/dev/${device#*:}" "root/dev/${device%:*}"
done
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts root/dev/pts
ln -s pts/ptmx root/dev/ptmx

cd root
mkdir -p .machine
pivot_root . .machine
cd /
hash -r
umount --lazy /.machine
mount --make-rshared /

# Nothing on the node can set the clock, load a module or reach hardware.
exec setpriv --pdeathsig keep --bounding-set -sys_time,-sys_module,-sys_rawio \
	env -i container=bed {{join .AWS " "}} /lib/systemd/systemd </dev/null
