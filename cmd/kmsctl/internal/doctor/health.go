package doctor

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// ownMetric is one that kubernetes-sigs/aws-encryption-provider does not have.
const ownMetric = "aws_encryption_provider_build_info"

func (t tree) healthTest(node *deployment.Node, p *deployment.Plugin) test {
	return test{finding.Health, "the health port of " + p.Name(), func(ctx context.Context, report *finding.Report) {
		addresses := healthAddresses(p)
		if len(addresses) == 0 {
			report.Notef("not checked: the health of %s, and which build it is, since it has no fixed port on the host", p.Name())
			return
		}
		at := p.FlagPos("health-port", "")
		address, metrics, err := findHealth(ctx, addresses)
		if err != nil {
			report.Add(finding.Health, finding.Error, at, fmt.Sprintf("%s does not answer on %s: %v", p.Name(), strings.Join(addresses, " or "), err), startPlugin)
			return
		}
		paths := []string{p.Config.LivezPath, p.Config.HealthzPath, "/readyz"}
		if !strings.Contains(metrics, ownMetric) {
			paths = []string{p.Config.HealthzPath}
			if strings.Contains(metrics, "go_goroutines") {
				t.differences(node, p, report)
			}
		}
		for _, path := range paths {
			url := "http://" + address + path
			switch code, body, err := get(ctx, url); {
			case err != nil:
				report.Add(finding.Health, finding.Error, at, fmt.Sprintf("%s does not answer: %v", url, err), startPlugin)
				return
			case code == http.StatusNotFound:
				report.Add(finding.Health, finding.Error, at, url+" is not found, so another program may have the port", "give the plugin a free --health-port, or end the program that 'ss -ltnp' shows on it")
				return
			case code != http.StatusOK:
				report.Add(finding.Health, finding.Error, at, fmt.Sprintf("%s answers %d: %s", url, code, opener.Brief(body)), restartPlugin)
				return
			}
		}
		report.Passf(finding.Health, "%s answers OK on %s: %s", p.Name(), address, strings.Join(paths, ", "))
	}}
}

// healthAddresses returns where the plugin may serve health. The two builds have different defaults.
func healthAddresses(p *deployment.Plugin) []string {
	if !p.Knows("health-port") || p.Pod != nil && !p.Pod.HostNetwork() {
		return nil
	}
	listens := []string{p.Config.HealthAddr}
	if p.Config.HealthAddrIsDefault {
		listens = append(listens, config.LegacyHealthAddr)
	}
	var addresses []string
	for _, listen := range listens {
		host, port, _ := net.SplitHostPort(listen)
		if ip, _ := netip.ParseAddr(host); host == "" || ip.IsUnspecified() {
			host = "127.0.0.1"
		}
		if port != "0" {
			addresses = append(addresses, net.JoinHostPort(host, port))
		}
	}
	return addresses
}

// findHealth returns the first address that answers, and its metrics.
func findHealth(ctx context.Context, addresses []string) (address, metrics string, err error) {
	for _, address = range addresses {
		if _, metrics, err = get(ctx, "http://"+address+"/metrics"); err == nil {
			break
		}
	}
	return address, metrics, err
}

// get asks that address alone: through no proxy, and following no redirect.
func get(ctx context.Context, url string) (code int, body string, err error) {
	const mostBytes = 4 << 20
	ctx, cancel := context.WithTimeout(ctx, opener.CallTime+time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, mostBytes))
	return response.StatusCode, string(data), err
}
