package releases

import "slices"

// The owners of a port that some clusters leave free.
const (
	PortOfEtcd      = "etcd"           // unless etcd is external
	PortOfAPIServer = "kube-apiserver" // unless --secure-port moves it
	PortOfAddOn     = "some of kops's networks and add-ons"
)

// takenPorts is what listens on a control-plane node. The first match counts.
var takenPorts = []struct {
	owner    string
	kopsOnly bool
	ports    []int
}{
	{"sshd", false, []int{22}},
	{"the kubelet", false, []int{10248, 10250}},
	{"kube-proxy", false, []int{10249, 10256}},
	{"kube-controller-manager", false, []int{10257}},
	{"kube-scheduler", false, []int{10259}},
	{PortOfAPIServer, false, []int{6443}},
	{PortOfAPIServer, true, []int{443}},
	{"kops's etcd or one of its controllers", true, slices.Concat(span(2380, 2384), span(3986, 4006))},
	{PortOfEtcd, false, span(2379, 2381)},
	{PortOfAddOn, true, []int{179, 6942, 8080, 8081, 8085, 8472, 9090, 9100, 9442, 9965}},
}

func span(first, last int) (ports []int) {
	for port := first; port <= last; port++ {
		ports = append(ports, port)
	}
	return ports
}

// PortOwner names what listens on a port of a control-plane node, or returns "".
func PortOwner(port int, kops bool) string {
	for _, taken := range takenPorts {
		if (kops || !taken.kopsOnly) && slices.Contains(taken.ports, port) {
			return taken.owner
		}
	}
	return ""
}
