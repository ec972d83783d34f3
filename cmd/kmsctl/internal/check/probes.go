package check

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

var probeKinds = []string{"startupProbe", "livenessProbe", "readinessProbe"}

// probeTarget returns a probe's httpGet or tcpSocket, and its port: 0 for a name that no port has.
func probeTarget(container yamlfile.Node, kind string) (action yamlfile.Node, port int) {
	action = container.Get(kind, "httpGet").Or(container.Get(kind, "tcpSocket"))
	port, isNumber := action.Get("port").Int()
	if !isNumber {
		port, _ = container.Get("ports").Find("name", action.Get("port").Text()).Get("containerPort").Int()
	}
	return action, port
}

func (c *checker) probes(p *deployment.Plugin) {
	if p.Pod == nil || !p.Knows("health-port") {
		return
	}
	serves, legacy := parseAddress(p.Config.HealthAddr), parseAddress(config.LegacyHealthAddr)
	for _, kind := range probeKinds {
		if grpc := p.Container.Get(kind, "grpc"); grpc.Exists() {
			c.Add(finding.ProbePort, finding.Error, grpc.Pos(), kind+" uses gRPC, and the plugin's port speaks HTTP",
				fmt.Sprintf("use httpGet: {path: %s, port: %d}", p.Config.LivezPath, serves.port))
		}
		action, port := probeTarget(p.Container, kind)
		if !action.Exists() || c.sidecarServes(p, port) && port != serves.port {
			continue
		}
		fail := func(field, cause, fix string) {
			c.Add(finding.ProbePort, finding.Error, action.Get(field).Pos(), kind+" "+cause+", so it always fails", fix)
		}
		host := newAddress(action.Get("host").Text(), port).host
		ip, _ := netip.ParseAddr(serves.host)
		switch setPort := fmt.Sprintf("set the probe's port to %d", serves.port); {
		case serves.port == 0:
			fail("port", "has a fixed port, and with --health-port 0 the plugin picks any", "set --health-port=:"+strconv.Itoa(cmp.Or(port, 8083)))
		case port == 0:
			fail("port", fmt.Sprintf("names the port %q, which the container does not declare", action.Get("port").Text()), setPort)
		case action.Get("port").IsText() && action.Get("port").Text() == strconv.Itoa(port):
			fail("port", "has its port in quotes, which makes it a name", "remove the quotes")
		case port != serves.port && (!p.Config.HealthAddrIsDefault || port != legacy.port):
			fail("port", fmt.Sprintf("calls port %d, and the plugin serves health on %d", port, serves.port), setPort)
		}
		if ip.IsLoopback() && host != serves.host || ip.IsValid() && host != "" && host != serves.host {
			fail("host", fmt.Sprintf("calls %s, and the plugin listens only on %s", cmp.Or(host, "the pod's IP"), serves.host),
				"set the probe's host: "+serves.host)
		}
		if !p.Container.Get(kind, "httpGet").Exists() {
			continue
		}
		if action.Get("scheme").Text() == "HTTPS" {
			fail("scheme", "uses HTTPS, and the plugin's port speaks HTTP", "remove scheme")
		}
		route, _, _ := strings.Cut(path.Join("/", action.Get("path").Text()), "?")
		switch {
		case !p.Knows("healthz-path") || !p.Knows("livez-path"):
		case route == path.Clean(p.Config.HealthzPath), route == path.Clean(p.Config.LivezPath), route == "/metrics":
		case strings.HasSuffix(p.Config.HealthzPath, "/"), strings.HasSuffix(p.Config.LivezPath, "/"): // they serve all below them
		case route != "/readyz":
			fail("path", "asks for "+route+", which the plugin does not serve", "set the probe's path: "+p.Config.LivezPath)
		case kind != "readinessProbe":
			c.Add(finding.ProbePort, finding.Warning, action.Get("path").Pos(),
				kind+" asks for /readyz, so the kubelet restarts the plugin during an outage of KMS", "set the probe's path: "+p.Config.LivezPath)
		}
	}
}

func (*checker) sidecarServes(p *deployment.Plugin, port int) bool {
	return slices.ContainsFunc(p.Pod.Processes, func(other *deployment.Process) bool {
		return other != p.Process && other.Container.Get("ports").Find("containerPort", strconv.Itoa(port)).Exists()
	})
}
