package check

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"path"
	"slices"
	"strconv"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// address is where something listens. An empty host is every address.
type address struct {
	host string
	port int
}

func parseAddress(hostPort string) address {
	host, port, _ := net.SplitHostPort(hostPort)
	number, _ := strconv.Atoi(port)
	return newAddress(host, number)
}

func newAddress(host string, port int) address {
	if ip, err := netip.ParseAddr(host); err == nil && ip.IsUnspecified() {
		host = ""
	} else if host == "localhost" {
		host = "127.0.0.1"
	}
	return address{host, port}
}

func (a address) overlaps(b address) bool {
	return a.port == b.port && (a.host == "" || b.host == "" || a.host == b.host)
}

// listener is a port that a pod or a service takes on the host.
type listener struct {
	address
	name    string
	process *deployment.Process
	source  *deployment.Source
}

func (c *checker) ports() {
	var ours []listener
	byPort := map[int][]listener{}
	isPlugin := map[*deployment.Process]bool{}
	for _, p := range c.plugins {
		isPlugin[p.Process] = true
		if l := (listener{parseAddress(p.Config.HealthAddr), p.Name(), p.Process, &p.Source}); p.Knows("health-port") && l.port != 0 {
			ours, byPort[l.port] = append(ours, l), append(byPort[l.port], l)
		}
	}
	if len(c.plugins) == 0 {
		return
	}
	for _, pod := range c.Pods {
		for _, l := range c.listenersOf(pod) {
			if !isPlugin[l.process] {
				byPort[l.port] = append(byPort[l.port], l)
			}
		}
	}
	const fix = "give --health-port, and the probes, a port that is free on the node"
	for _, l := range ours {
		at := l.process.FlagPos("health-port", "")
		onHost := l.process.Pod == nil || l.process.Pod.HostNetwork()
		if i := slices.IndexFunc(byPort[l.port], func(other listener) bool { return l.clashes(other, onHost) }); i >= 0 {
			other := byPort[l.port][i]
			c.Add(finding.PortClash, finding.ErrorIf(other.process.Pod == nil || other.process.Pod.Bare() || other.process.Pod == l.process.Pod), at,
				fmt.Sprintf("the plugin's health port %d is also used by %s (%s)", l.port, other.name, other.process.Pos), fix)
		} else if owner, certain := c.portOwner(l.port); owner != "" && onHost {
			c.Add(finding.PortClash, finding.ErrorIf(certain), at, fmt.Sprintf("the plugin's health port %d is also used by %s", l.port, owner), fix)
		}
	}
	for _, p := range c.plugins {
		c.legacyPort(p, byPort)
	}
}

func (c *checker) listenersOf(pod *deployment.Pod) []listener {
	found, known := c.listeners[pod]
	if known || pod.Source.Ignored() {
		return found
	}
	for _, process := range pod.Processes {
		for _, a := range hostPorts(process) {
			found = append(found, listener{a, "pod " + pod.ID(), process, &pod.Source})
		}
	}
	c.listeners[pod] = found
	return found
}

func (l listener) clashes(other listener, onHost bool) bool {
	if l.process == other.process || !l.overlaps(other.address) {
		return false
	}
	if l.process.Pod != nil && l.process.Pod == other.process.Pod {
		return true
	}
	// Two manifests of one name are copies, and only one of them runs.
	return onHost && l.name != other.name && onSameNode(*l.source, *other.source)
}

// onSameNode reports whether two files are meant for the same node.
func onSameNode(a, b deployment.Source) bool {
	if a.File != nil && b.File != nil {
		return a.File.Group == "" || b.File.Group == "" || a.File.Group == b.File.Group
	}
	return path.Dir(a.Path) == path.Dir(b.Path) && (a.Static || !deployment.IsBackup(a.Path) && !deployment.IsBackup(b.Path))
}

// legacyPort judges a probe that counts on the port that is only served if it is free.
func (c *checker) legacyPort(p *deployment.Plugin, byPort map[int][]listener) {
	legacy := parseAddress(config.LegacyHealthAddr).port
	if p.Pod == nil || !p.Config.HealthAddrIsDefault || p.Open {
		return
	}
	if i := slices.IndexFunc(byPort[legacy], func(other listener) bool { return other.process.Pod == p.Pod && other.process != p.Process }); i >= 0 {
		c.Add(finding.PortClash, finding.Warning, p.Pos,
			fmt.Sprintf("without --health-port the plugin also takes port %d if it starts first, and the container %s needs that port", legacy, byPort[legacy][i].process.Container.Get("name").Text()),
			"give each plugin in the pod a --health-port of its own")
	}
	if !p.Pod.HostNetwork() {
		return
	}
	owner, certain := c.portOwner(legacy)
	for _, other := range byPort[legacy] {
		if onSameNode(p.Source, *other.source) {
			owner, certain = other.name, true
		}
	}
	for _, kind := range probeKinds {
		if action, port := probeTarget(p.Container, kind); port == legacy && owner != "" {
			c.Add(finding.PortClash, finding.ErrorIf(certain), action.Get("port").Pos(),
				fmt.Sprintf("%s relies on the old default port %d, which is also used by %s", kind, legacy, owner),
				"add --health-port="+config.DefaultHealthAddr+", and give the probe that port")
		}
	}
}

// hostPorts returns the TCP ports that a container shows to take on the host.
func hostPorts(p *deployment.Process) []address {
	var taken []address
	for _, declared := range p.Container.Get("ports").Items() {
		number := declared.Get("hostPort")
		if p.Pod.HostNetwork() {
			number = declared.Get("containerPort")
		}
		if port, ok := number.Int(); ok && cmp.Or(declared.Get("protocol").Text(), "TCP") == "TCP" {
			taken = append(taken, newAddress(declared.Get("hostIP").Text(), port))
		}
	}
	for _, kind := range probeKinds {
		if action, port := probeTarget(p.Container, kind); port != 0 && p.Pod.HostNetwork() {
			taken = append(taken, newAddress(action.Get("host").Text(), port))
		}
	}
	return taken
}

// portOwner names what takes a port without a manifest among the files, and
// says whether it always does.
func (c *checker) portOwner(port int) (owner string, certain bool) {
	if c.APIServer != nil {
		secure, _ := c.APIServer.Flag("secure-port")
		insecure, _ := c.APIServer.Flag("insecure-port")
		standard := "6443"
		if c.Installer == deployment.Kops {
			standard = "443"
		}
		if text := strconv.Itoa(port); text == cmp.Or(secure.Text, standard) || text == insecure.Text {
			return releases.PortOfAPIServer, true
		}
	}
	switch owner = releases.PortOwner(port, c.Installer == deployment.Kops); {
	case owner == releases.PortOfAPIServer, owner == releases.PortOfEtcd && c.ClusterConfiguration().Get("etcd", "external").Exists():
		return "", false // the files show that it listens elsewhere
	case owner == releases.PortOfEtcd:
		return owner, c.Installer != deployment.Direct
	}
	return owner, owner != releases.PortOfAddOn
}
