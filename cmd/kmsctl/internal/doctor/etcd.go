package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
)

// renewalTime is how long before its end a certificate draws a warning.
const renewalTime = 30 * 24 * time.Hour

// etcdTests shakes hands with each member, with kube-apiserver's own certificate and roots.
func (t tree) etcdTests(node *deployment.Node, report *finding.Report) []test {
	if node.APIServer == nil || len(node.APIServer.EtcdEndpoints()) == 0 {
		report.Notef("not checked: etcd's certificates, since no https endpoint is known")
		return nil
	}
	settings, ok := t.etcdClient(node.APIServer, report)
	if !ok {
		return nil
	}
	endpoints, at := node.APIServer.EtcdEndpoints(), node.APIServer.FlagPos("etcd-servers", "")
	return []test{{finding.EtcdCertificate, "etcd", func(ctx context.Context, report *finding.Report) {
		certificates, failures := make([]*x509.Certificate, len(endpoints)), make([]error, len(endpoints))
		var wg sync.WaitGroup
		for i, endpoint := range endpoints {
			wg.Go(func() { certificates[i], failures[i] = handshake(ctx, endpoint, settings) })
		}
		wg.Wait()

		pinned, hasBug := check.PinnedEtcdName(node)
		var uncovered []string
		seen := 0
		for i, endpoint := range endpoints {
			member := "etcd at " + endpoint.Host
			if certificate := certificates[i]; certificate != nil {
				seen++
				if hasBug && certificate.VerifyHostname(pinned) != nil {
					uncovered = append(uncovered, endpoint.Host)
				}
			}
			switch err := failures[i]; {
			case err == nil:
				judgeExpiry(certificates[i], "the certificate of "+member, at, report)
			case errors.As(err, new(*tls.CertificateVerificationError)):
				report.Add(finding.EtcdCertificate, finding.Error, at, "kube-apiserver does not accept "+member+": "+err.Error(),
					"give that member a current certificate for "+endpoint.Hostname()+", signed by the authority in --etcd-cafile")
			case refusedByPeer(err):
				report.Add(finding.EtcdCertificate, finding.Error, at, member+" does not accept kube-apiserver's certificate: "+err.Error(),
					"renew --etcd-certfile under the authority in etcd's --trusted-ca-file")
			default:
				report.Add(finding.EtcdCertificate, finding.ErrorIf(len(endpoints) == 1), at, "cannot reach "+member+": "+err.Error(), "start that member, or open this node's route to it")
			}
		}
		if len(uncovered) > 0 {
			report.Add(finding.EtcdFailover, finding.Error, at,
				fmt.Sprintf("kube-apiserver %s checks every etcd member's certificate against %s, which that of %s does not cover, so it cannot fail over",
					node.Kubernetes, pinned, strings.Join(uncovered, " and ")), check.EtcdFailoverFix(pinned))
		} else if hasBug && seen == len(endpoints) {
			report.Passf(finding.EtcdFailover, "every etcd member's certificate covers %s, as kube-apiserver %s needs", pinned, node.Kubernetes)
		}
	}}}
}

// etcdClient returns kube-apiserver's TLS settings for etcd.
func (t tree) etcdClient(server *deployment.APIServer, report *finding.Report) (*tls.Config, bool) {
	files, err := (&locate.Flags{Root: string(t.Tree)}).WithCertificates(server)
	if err != nil {
		report.Notef("not checked: etcd's certificates, since kube-apiserver's are not files of the host")
		return nil, false
	}
	at := server.FlagPos("etcd-certfile", "")
	settings, err := files.TLS()
	var pair *tls.Certificate
	if err == nil && files.CertFile != "" {
		pair, err = settings.GetClientCertificate(nil)
	}
	if err != nil {
		report.Add(finding.EtcdCertificate, finding.Error, at, err.Error(), "run doctor as root, or issue kube-apiserver's certificate for etcd again")
		return nil, false
	}
	if pair != nil {
		judgeExpiry(pair.Leaf, "kube-apiserver's certificate for etcd", at, report)
	}
	return settings, true
}

func judgeExpiry(certificate *x509.Certificate, what string, at yamlfile.Pos, report *finding.Report) {
	left, end := time.Until(certificate.NotAfter), certificate.NotAfter.UTC().Format(time.DateOnly)
	if left > renewalTime {
		report.Passf(finding.EtcdCertificate, "%s is valid until %s", what, end)
		return
	}
	report.Add(finding.EtcdCertificate, finding.ErrorIf(left <= 0), at, what+" is valid only until "+end, "renew it, under kubeadm with 'kubeadm certs renew'")
}

// handshake returns the member's certificate whenever it showed one.
func handshake(ctx context.Context, endpoint *url.URL, settings *tls.Config) (*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, opener.CallTime)
	defer cancel()
	dialer := tls.Dialer{Config: settings}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(endpoint.Hostname(), cmp.Or(endpoint.Port(), "2379")))
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return unverified.UnverifiedCertificates[0], err
	} else if err != nil {
		return nil, err
	}
	defer conn.Close()
	certificate := conn.(*tls.Conn).ConnectionState().PeerCertificates[0]

	// Under TLS 1.3 a server's refusal of our certificate only shows in the first read.
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	_, _ = fmt.Fprint(conn, "GET /version HTTP/1.0\r\n\r\n")
	if _, err := conn.Read(make([]byte, 1)); refusedByPeer(err) {
		return certificate, err
	}
	return certificate, nil
}

// refusedByPeer reports whether the other side sent a TLS alert.
func refusedByPeer(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "remote error"
}
