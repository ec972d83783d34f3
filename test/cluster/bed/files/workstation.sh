# Makes the bridge, then serves the registry. It runs in the cluster's folder,
# in new network and mount namespaces, which the operator's commands then join.
registry=$1
mount --make-rprivate /
for file in hosts resolv.conf passwd; do
	mount --bind "etc/$file" "/etc/$file"
done

ip link set lo up
ip link add bridge0 address 02:00:00:00:01:00 type bridge
ip address add {{.Workstation}}/24 dev bridge0
ip address add {{.Balancer}}/24 dev bridge0
ip address add {{.Service}}/32 dev bridge0
ip link set bridge0 up

exec "$registry" serve etc/registry.yaml
